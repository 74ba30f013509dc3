"""Races against dispatch, on real connections and real workers."""

from collections import Counter
from threading import Barrier

import pytest

from durable_tasks import Status, Winner, emit, task
from durable_tasks.models import Execution, Step, Subscription
from tests.support.engine.by_hand import (
    claim_ready,
    dispatch,
    fire_timers,
    pass_time,
    run,
    wake_sleepers,
)
from tests.support.events import Decided, Replied
from tests.support.meetings import meetings
from tests.support.notes import note, notes
from tests.support.waiting import until, until_blocked


@task
def approval(ctx, timeout=None):
    decision = ctx.subscribe("decision", Decided)
    ctx.sleep("nap", "1h")
    return ctx.wait_for_any("race", decision=decision, reply=Replied, timeout=timeout)


def about_to_race(durable, timeout=None):
    """An execution that has subscribed, and the claim whose run will call `wait_for_any`."""
    handle = approval.start(timeout)
    durable.drain()
    wake_sleepers("1h")
    (claim,) = claim_ready()
    return handle, claim


def test_a_dispatch_that_matched_before_the_race_committed_still_wakes_it(durable, connect):
    racer, dispatcher = connect(), connect()
    handle, claim = about_to_race(durable)
    emit(Decided())

    racer.begin()
    racer.call(run, claim)
    dispatched = dispatcher.submit(dispatch)
    # It has matched a subscription that has no race key yet, and now wants the execution.
    until_blocked()
    assert Subscription.objects.get().race_step_key is None
    racer.commit()
    dispatched.result(60)

    assert handle.status() == Status.PENDING
    durable.drain()
    assert handle.result() == Winner("decision", Decided())


def test_a_race_that_had_to_wait_for_a_delivery_sees_it(durable, connect):
    racer, dispatcher = connect(), connect()
    handle, claim = about_to_race(durable)
    emit(Decided())

    dispatcher.begin()
    dispatcher.call(dispatch)
    raced = racer.submit(run, claim)
    until_blocked()
    dispatcher.commit()
    raced.result(60)

    assert handle.result() == Winner("decision", Decided())


@pytest.mark.parametrize(
    ("interrupted", "timeout"), [("dispatch", None), ("race", None), ("race", 0)]
)
def test_the_event_wins_wherever_dispatch_and_registration_meet(
    durable, connect, interrupted, timeout
):
    for meet in meetings(connect):
        handle, claim = about_to_race(durable, timeout)
        emit(Decided())
        parts = [dispatch, lambda claim=claim: run(claim)]
        meet(*(parts if interrupted == "dispatch" else reversed(parts)))
        durable.drain()

        assert handle.result() == Winner("decision", Decided())


def test_an_event_in_time_wins_wherever_a_late_timeout_meets_its_dispatch(durable, connect):
    def time_out():
        fire_timers()
        run(*claim_ready())

    for meet in meetings(connect):
        handle, claim = about_to_race(durable, "1h")
        run(claim)
        emit(Replied())
        pass_time("2h")
        meet(dispatch, time_out)
        durable.drain()

        assert handle.result() == Winner("reply", Replied())


@task
def contested(ctx, number):
    decision = ctx.subscribe("decision", Decided.where(approval=number))
    winner = ctx.wait_for_any("race", decision=decision, reply=Replied.where(approval=number))
    ctx.step(winner.key, note, f"{number} {winner.key}")
    # A replay that found another winner would note that one too.
    ctx.sleep("replay", "10ms")
    return winner.key


def test_a_hundred_executions_given_both_events_at_once_store_one_winner_each(
    start_worker, connect
):
    for worker in [start_worker("--concurrency", "4", POLL_INTERVAL="50ms") for _ in range(2)]:
        worker.until_registered()
    handles = contested.start_many([(number,) for number in range(100)])
    until(lambda: Execution.objects.filter(status=Status.WAITING).count() == 100)
    together = Barrier(2)

    def send(event):
        for number in range(100):
            together.wait(60)
            emit(event(approval=number))

    for sent in [connect().submit(send, event) for event in (Decided, Replied)]:
        sent.result(60)
    winners = [handle.result(60) for handle in handles]

    assert Counter(notes()) == Counter(f"{number} {key}" for number, key in enumerate(winners))
    races = Step.objects.filter(kind="race").values_list("execution_id", flat=True)
    assert sorted(races) == sorted(handle.id for handle in handles)
    assert not Subscription.objects.exists()
