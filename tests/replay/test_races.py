"""The rules of `ctx.wait_for_any`, in one thread."""

from dataclasses import FrozenInstanceError
from datetime import timedelta

import pytest
from django.utils import timezone

from durable_tasks import (
    ExecutionFailed,
    PermanentError,
    Retry,
    Status,
    SubscriptionClosed,
    TimedOut,
    Winner,
    emit,
    emit_many,
    task,
)
from durable_tasks.models import Execution
from tests.support.engine.by_hand import (
    dispatch_all,
    fire_timers,
    listening,
    pass_time,
    run_ready,
    wake_sleepers,
)
from tests.support.events import Decided, Nudged, Replied


@task
def approval(ctx, timeout="24h"):
    decision = ctx.subscribe("decision", Decided.where(approval=1))
    ctx.step("post", str)
    winner = ctx.wait_for_any(
        "race", decision=decision, reply=Replied.where(approval=1), timeout=timeout
    )
    ctx.sleep("linger", "1w")
    return winner


def outcome(durable, handle):
    """The stored outcome of the race, or None while it is open."""
    (race,) = [entry for entry in durable.history(handle) if entry.key == "race"]
    return race.result


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([Decided()], Winner("decision", Decided())),
        ([Replied(text="why?")], Winner("reply", Replied(text="why?"))),
        ([Decided(approval=2), Replied(approval=2)], TimedOut()),
    ],
    ids=["handle", "filter", "timeout"],
)
def test_each_kind_of_branch_can_win_and_no_subscription_is_left(durable, events, expected):
    handle = approval.start()
    durable.drain(replay_each_step=True)
    emit_many(events)
    durable.advance("24h", replay_each_step=True)

    assert handle.status() == Status.WAITING
    assert listening(handle) == {}
    durable.advance("1w")
    assert handle.result() == expected


def test_a_suspended_race_tags_its_handles_and_subscribes_its_filters(durable):
    handle = approval.start()
    durable.drain()

    assert handle.status() == Status.WAITING
    assert listening(handle) == {"decision": "race", "race::reply": "race"}


def test_outcomes_are_frozen_and_work_in_match():
    def read(outcome):
        match outcome:
            case Winner("decision", Decided(by=by)):
                return by
            case TimedOut():
                return outcome.key, outcome.event

    assert read(Winner("decision", Decided(by="ann"))) == "ann"
    assert read(TimedOut()) == ("timeout", None)
    for outcome in (Winner("decision", Decided()), TimedOut()):
        with pytest.raises(FrozenInstanceError):
            outcome.key = "other"


def test_a_reply_emitted_before_the_posting_step_returns_wins(durable):
    durable.stub_step("post", side_effect=lambda: emit(Decided(by="quick")))
    handle = approval.start()
    durable.drain()

    assert outcome(durable, handle) == Winner("decision", Decided(by="quick"))


@task
def buffers(ctx, timeout=None):
    decision = ctx.subscribe("decision", Decided)
    reply = ctx.subscribe("reply", Replied)
    ctx.sleep("nap", "1h")
    return ctx.wait_for_any("race", decision=decision, reply=reply, timeout=timeout)


def test_a_buffered_handle_wins_without_suspending(durable):
    handle = buffers.start()
    durable.drain()
    emit(Replied())
    durable.drain()
    wake_sleepers("1h")

    assert run_ready() == 1
    assert handle.result() == Winner("reply", Replied())


@pytest.mark.parametrize("events", [(Decided(), Replied()), (Replied(), Decided())])
@pytest.mark.parametrize("together", [False, True])
def test_the_earlier_of_two_buffered_events_wins(durable, events, together):
    handle = buffers.start()
    durable.drain()
    if together:
        emit_many(events)
    else:
        for event in events:
            emit(event)
            durable.drain()
    durable.advance("1h")

    assert handle.result().event == events[0]


@pytest.mark.parametrize("events", [(Decided(), Replied()), (Replied(), Decided())])
def test_the_earlier_of_two_events_wins_a_suspended_race(durable, events):
    handle = approval.start()
    durable.drain()
    emit_many(events)
    durable.drain()

    assert outcome(durable, handle).event == events[0]


@task
def overlapping(ctx, order):
    branches = {
        "handle": ctx.subscribe("handle", Decided.where(approval=1)),
        "any": Decided,
        "by": Decided.where(by="ann"),
    }
    return ctx.wait_for_any("race", **{name: branches[name] for name in order}).key


def test_one_event_that_matches_several_branches_goes_to_the_first_listed(durable):
    orders = [("handle", "any", "by"), ("by", "handle", "any"), ("any", "by", "handle")]
    handles = overlapping.start_many([(order,) for order in orders])
    durable.drain()
    emit(Decided(approval=1, by="ann"))
    durable.drain()

    assert [handle.result() for handle in handles] == ["handle", "by", "any"]


def test_the_timeout_runs_from_the_call_and_not_from_the_subscription(durable):
    handle = buffers.start("2h")
    durable.advance("2h 59m")
    assert handle.status() == Status.WAITING

    durable.advance("2m")
    assert handle.result() == TimedOut()


@task
def shielded(ctx):
    with ctx.shield():
        ctx.wait_for_any("race", decision=Decided, timeout="2h")


def test_a_replay_of_an_open_race_does_not_move_its_timeout(durable):
    handle = shielded.start()
    durable.advance("1h")
    # The request wakes the body, which comes back to the same race.
    handle.cancel()
    dispatch_all()
    assert run_ready() == 1
    durable.advance("59m")
    assert outcome(durable, handle) is None

    durable.advance("2m")
    assert outcome(durable, handle) == TimedOut()


def test_the_timeout_may_be_a_datetime(durable):
    handle = buffers.start(timezone.now() + timedelta(hours=5))
    durable.advance("4h 50m")
    assert handle.status() == Status.WAITING

    durable.advance("20m")
    assert handle.result() == TimedOut()


def test_a_race_without_a_timeout_waits_for_as_long_as_it_takes(durable):
    handle = buffers.start()
    durable.advance("1000w")
    emit(Decided())
    durable.drain()

    assert handle.result() == Winner("decision", Decided())


def test_an_event_emitted_before_the_deadline_wins_when_workers_are_late(durable):
    handle = approval.start()
    durable.drain()
    pass_time("23h")
    emit(Replied())
    pass_time("5h")
    durable.drain()

    assert outcome(durable, handle) == Winner("reply", Replied())


def test_an_event_emitted_after_the_deadline_loses_when_workers_are_late(durable):
    handle = approval.start()
    durable.drain()
    pass_time("25h")
    emit_many([Decided(), Replied()])
    dispatch_all()
    durable.drain()

    assert outcome(durable, handle) == TimedOut()


def test_a_timeout_that_falls_due_waits_for_an_earlier_undispatched_event(durable):
    handle = approval.start()
    durable.drain()
    emit(Decided())
    wake_sleepers("25h")
    run_ready()
    assert outcome(durable, handle) is None

    durable.drain()
    assert outcome(durable, handle) == Winner("decision", Decided())


def test_a_timeout_does_not_wait_for_events_emitted_after_it(durable):
    handle = approval.start()
    durable.drain()
    pass_time("25h")
    emit(Nudged())
    fire_timers()
    run_ready()

    assert outcome(durable, handle) == TimedOut()


@pytest.mark.parametrize(
    ("after", "expected"), [("10m", Winner("decision", Decided())), ("50m", TimedOut())]
)
def test_a_deadline_already_past_judges_a_buffered_event_by_its_time(durable, after, expected):
    handle = buffers.start(timezone.now() + timedelta(minutes=30))
    durable.advance(after)
    emit(Decided())
    durable.advance("1h")

    assert handle.result() == expected


def test_a_poll_with_nothing_to_find_times_out_without_suspending(durable):
    handle = approval.start(0)

    assert run_ready() == 1
    assert outcome(durable, handle) == TimedOut()
    assert listening(handle) == {}


@task
def emits_and_polls(ctx, event):
    decision = ctx.subscribe("decision", Decided)
    ctx.emit("say", event)
    ctx.wait_for_any("race", decision=decision, timeout=0)


@pytest.mark.parametrize(
    ("event", "expected"), [(Decided(), Winner("decision", Decided())), (Nudged(), TimedOut())]
)
def test_a_poll_lets_dispatch_catch_up(durable, event, expected):
    handle = emits_and_polls.start(event)
    run_ready()
    assert outcome(durable, handle) is None

    durable.drain()
    assert outcome(durable, handle) == expected


def test_a_race_that_timed_out_stays_timed_out_when_the_event_comes(durable):
    handle = approval.start()
    durable.advance("25h")
    emit_many([Decided(), Replied()])
    durable.advance("1w")

    assert handle.result() == TimedOut()


@task(retry=Retry(attempts=2, delay="1h", jitter=0))
def fails_after_the_race(ctx):
    decision = ctx.subscribe("decision", Decided)
    winner = ctx.wait_for_any("race", decision=decision, reply=Replied)
    if ctx.attempt == 1:
        raise ConnectionError
    return winner


@pytest.mark.parametrize(("first", "second"), [(Decided(), Replied()), (Replied(), Decided())])
def test_the_next_attempt_gets_the_stored_winner_after_the_other_event(durable, first, second):
    handle = fails_after_the_race.start()
    durable.drain()
    emit(first)
    durable.drain()
    emit(second)
    dispatch_all()

    assert run_ready() == 0
    assert listening(handle) == {}
    durable.advance("1h")
    assert handle.result().event == first


@task
def pays_after_the_race(ctx):
    decision = ctx.subscribe("decision", Decided)
    winner = ctx.wait_for_any("race", decision=decision, reply=Replied)
    ctx.step("pay", str)
    ctx.sleep("linger", "1h")
    return winner


def test_retry_returns_the_stored_winner_after_the_other_event(durable):
    durable.stub_step("pay", side_effect=[PermanentError("closed"), None])
    handle = pays_after_the_race.start()
    durable.drain()
    emit(Replied())
    durable.drain()
    emit(Decided())
    durable.drain()
    assert handle.status() == Status.FAILED

    handle.retry()
    durable.drain()
    assert listening(handle) == {}
    durable.advance("1h")
    assert handle.result() == Winner("reply", Replied())


@task
def looks_again(ctx, how):
    decision = ctx.subscribe("decision", Decided)
    ctx.wait_for_any("race", decision=decision, reply=Replied, timeout="1h")
    ctx.sleep("nap", "1h")
    try:
        if how == "wait":
            return decision.wait()
        return ctx.wait_for_any("again", decision=decision, nudge=Nudged).event
    except SubscriptionClosed as closed:
        return closed.key, str(closed)


@pytest.mark.parametrize("how", ["wait", "race"])
@pytest.mark.parametrize(
    "events", [[Replied()], [Replied(), Decided()], []], ids=["lost", "lost-holding", "timed-out"]
)
def test_a_losing_handle_is_closed(durable, how, events):
    handle = looks_again.start(how)
    durable.drain()
    emit_many(events)
    durable.advance("2h", replay_each_step=True)

    key, message = handle.result()
    assert key == "decision"
    assert "ctx.listen" in message


@pytest.mark.parametrize("how", ["wait", "race"])
def test_the_winning_handle_keeps_its_event(durable, how):
    handle = looks_again.start(how)
    durable.drain()
    emit_many([Decided(by="ann"), Decided(by="bob")])
    durable.advance("1h")

    assert handle.result() == Decided(by="ann")


@task
def races_a_closed_handle(ctx):
    closed = ctx.subscribe("closed", Decided)
    still_open = ctx.subscribe("open", Replied)
    ctx.wait_for_any("first", closed=closed, timeout=0)
    with pytest.raises(SubscriptionClosed):
        ctx.wait_for_any("second", open=still_open, closed=closed, nudge=Nudged)
    return still_open.wait()


def test_a_race_refused_for_a_closed_handle_leaves_the_others_as_they_were(durable):
    handle = races_a_closed_handle.start()
    durable.drain()
    assert listening(handle) == {"open": None}

    emit(Replied())
    durable.drain()
    assert handle.result() == Replied()


@task
def waits_then_loses(ctx):
    decision = ctx.subscribe("decision", Decided)
    reply = ctx.subscribe("reply", Replied)
    decided = decision.wait()
    winner = ctx.wait_for_any("race", decision=decision, reply=reply)
    ctx.sleep("nap", "1h")
    return decided, winner.key


def test_a_wait_returns_its_event_again_after_its_handle_lost_a_race(durable):
    handle = waits_then_loses.start()
    durable.drain()
    emit_many([Replied(), Decided(by="ann")])
    durable.advance("1h")

    assert handle.result() == (Decided(by="ann"), "reply")


@task(retry=Retry(attempts=1))
def loops(ctx):
    winners = [
        ctx.wait_for_any("race", decision=Decided, reply=Replied, timeout="1h") for _ in range(50)
    ]
    return winners, ctx.attempt


def test_one_key_in_a_loop_makes_separate_races_and_spends_no_attempt(durable):
    expected = []
    for n in range(17):
        decision, reply = Decided(approval=n), Replied(approval=n)
        expected += [Winner("decision", decision), Winner("reply", reply), TimedOut()]
    del expected[50:]
    handle = loops.start()
    durable.drain()
    for winner in expected:
        emit_many([winner.event] if winner.event else [])
        durable.advance(0 if winner.event else "1h")

    assert handle.result() == (expected, 1)


@task
def lookalike_keys(ctx):
    typed = ctx.subscribe("race::reply", Decided)
    return ctx.wait_for_any("race", reply=Replied).event, typed.wait()


def test_a_key_typed_like_a_branch_s_is_a_subscription_of_its_own(durable):
    handle = lookalike_keys.start()
    durable.drain()
    for event in (Decided(), Replied()):
        emit(event)
        durable.drain()

    assert handle.result() == (Replied(), Decided())


MISUSES = {
    "no branches": lambda handle: {},
    "not a branch": lambda handle: {"decision": Decided()},
    "Give it once": lambda handle: {"one": handle, "two": handle},
    "reserved": lambda handle: {"decision": handle, "timeout": Replied},
}


@task
def misuses(ctx, complaint):
    ctx.wait_for_any("race", **MISUSES[complaint](ctx.subscribe("decision", Decided)))


@pytest.mark.parametrize("complaint", MISUSES)
def test_bad_branches_fail_the_execution_at_once_and_record_no_race(durable, complaint):
    handle = misuses.start(complaint)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=complaint) as failed:
        handle.result()
    assert failed.value.error_type.endswith("UsageError")
    assert [entry.key for entry in durable.history(handle)] == ["decision"]


@task
def watches(ctx, names):
    events = {"decision": Decided, "reply": Replied, "nudge": Nudged}
    return ctx.wait_for_any("race", **{name: events[name] for name in names})


def test_a_loser_wakes_nobody_and_leaves_other_executions_listening(durable):
    both, one = watches.start_many([(["decision", "reply"],), (["reply"],)])
    durable.drain()
    emit(Decided())
    durable.drain()
    emit(Replied())
    dispatch_all()

    assert list(Execution.objects.filter(status="pending").values_list("id", flat=True)) == [one.id]
    durable.drain()
    assert (both.result().key, one.result().key) == ("decision", "reply")
