"""Other executions as branches."""

import pytest

from durable_tasks import (
    ChildFailed,
    ExecutionFailed,
    PermanentError,
    Status,
    emit,
    get_execution,
    task,
)
from tests.support.engine.by_hand import claim_ready, look_back, run, run_ready, wake_sleepers
from tests.support.events import Decided
from tests.support.meetings import meetings


@task
def works(ctx, duration="1h", result="done"):
    ctx.sleep("work", duration)
    if result is None:
        raise PermanentError("no result")
    return result


@task
def watches(ctx, timeout=None, **ids):
    others = {name: get_execution(id_) for name, id_ in ids.items()}
    winner = ctx.wait_for_any("race", decision=Decided, timeout=timeout, **others)
    if winner.key not in others:
        return winner.key
    try:
        result = winner.event.result()
    except ChildFailed as failed:
        result = failed.message
    return winner.key, winner.event.execution_id, winner.event.status, result


@pytest.mark.parametrize("already", [False, True], ids=["later", "already"])
@pytest.mark.parametrize(
    ("status", "result"),
    [(Status.SUCCEEDED, "done"), (Status.FAILED, "no result"), (Status.CANCELLED, "enough")],
)
def test_an_execution_wins_by_ending_in_any_way(durable, already, status, result):
    other = works.start(result=None if status == Status.FAILED else "done")
    handle = None if already else watches.start(other=other.id)
    durable.drain()
    if status == Status.CANCELLED:
        other.cancel("enough")
    durable.advance("1h")
    handle = handle or watches.start(other=other.id)
    durable.drain()

    assert handle.result() == ("other", other.id, status, result)


@pytest.mark.parametrize("already", [False, True], ids=["later", "already"])
def test_the_execution_that_ended_first_wins(durable, already):
    slow, quick = works.start_many([("2h",), ("1h",)])
    durable.advance("3h" if already else 0)
    handle = watches.start(slow=slow.id, quick=quick.id)
    durable.advance("3h")

    assert handle.result()[0] == "quick"


def test_an_execution_that_loses_keeps_running_and_others_still_hear_of_its_end(durable):
    other = works.start()
    impatient, patient = watches.start("1m", other=other.id), watches.start(other=other.id)
    durable.advance("1h")

    assert impatient.result() == "timeout"
    assert patient.result()[-1] == other.result() == "done"


@pytest.mark.parametrize(("timeout", "expected"), [("2h", "other"), ("30m", "timeout")])
@pytest.mark.parametrize("looked_up", [True, False])
def test_the_clock_judges_an_end_against_the_timeout(durable, timeout, expected, looked_up):
    other = works.start()
    handle = watches.start(timeout, other=other.id)
    run_ready()
    if looked_up:
        durable.drain()
    wake_sleepers("1h")
    run_ready()
    assert other.status() == Status.SUCCEEDED
    wake_sleepers("1d")
    run_ready()
    durable.drain()

    assert durable.history(handle)[0].result.key == expected


@pytest.mark.parametrize("first", ["decision", "other"])
@pytest.mark.parametrize("looked_up", [True, False])
def test_the_earlier_of_an_end_and_an_event_wins(durable, first, looked_up):
    other = works.start()
    handle = watches.start(other=other.id)
    run_ready()
    if looked_up:
        durable.drain()
    if first == "decision":
        emit(Decided())
    wake_sleepers("1h")
    run_ready()
    emit(Decided())
    durable.drain()

    assert durable.history(handle)[0].result.key == first


@task
def races_its_children(ctx):
    slow, quick = ctx.start("slow", works, "3h", "slow"), ctx.start("quick", works, "1h", "quick")
    first = ctx.wait_for_any("race", slow=slow, quick=quick)
    second = ctx.wait_for_any("race", slow=slow, timeout="1h")
    third = ctx.wait_for_any("race", slow=slow)
    return first.event.result(), second.key, third.event.result(), quick.result()


def test_a_child_that_lost_can_be_waited_for_again(durable):
    handle = races_its_children.start()
    durable.advance("4h", replay_each_step=True)

    assert handle.result() == ("quick", "timeout", "slow", "quick")


@task
def watches_twice(ctx, id_):
    ctx.wait_for_any("race", one=get_execution(id_), two=get_execution(id_))


def test_one_execution_given_twice_is_refused(durable):
    handle = watches_twice.start(works.start().id)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"UsageError.*Give it once"):
        handle.result()


@pytest.mark.parametrize("interrupted", ["look-up", "end"])
def test_an_end_is_heard_wherever_it_meets_the_look_up(durable, connect, interrupted):
    for meet in meetings(connect):
        other = works.start()
        handle = watches.start(other=other.id)
        run_ready()
        wake_sleepers("1h")
        (claim,) = claim_ready()
        parts = [look_back, lambda claim=claim: run(claim)]
        meet(*(parts if interrupted == "look-up" else reversed(parts)))
        durable.drain()

        assert handle.result()[-1] == "done"
