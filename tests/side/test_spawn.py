"""`ctx.spawn` and its handle."""

import asyncio

import pytest

from durable_tasks import (
    Cancelled,
    ExecutionFailed,
    PermanentError,
    Retry,
    Status,
    StepCancelled,
    StepFailed,
    StepFinished,
    WaitTimeout,
    current_step,
    emit,
    task,
)
from tests.support.events import Decided
from tests.support.notes import note, notes

LATER = Retry(attempts=2, delay="1h", jitter=0)


def fail(text="failed"):
    note(text)
    raise PermanentError(text)


def fail_once():
    if current_step().attempt == 1:
        raise ValueError
    return "second"


async def double(number):
    await asyncio.sleep(0)
    return 2 * number


async def for_ever():
    await asyncio.Event().wait()


def test_plain_and_async_steps_give_their_results(settle):
    @task
    def both(ctx):
        plain, asynchronous = ctx.spawn("plain", note, "a"), ctx.spawn("async", double, 4)
        return asynchronous.result(), ctx.step("own", note, "b"), plain.result(), plain.result()

    handle = both.start()
    settle()

    assert handle.result(0) == (8, "b", "a", "a")
    assert sorted(notes()) == ["a", "b"]


def test_a_step_wins_a_race_in_any_way_that_it_ends(settle):
    @task
    def racing(ctx):
        good = ctx.wait_for_any("one", step=ctx.spawn("good", double, 1), decided=Decided)
        bad = ctx.wait_for_any("two", step=ctx.spawn("bad", fail), timeout="1h")
        assert isinstance(bad.event, StepFinished)
        with pytest.raises(StepFailed) as caught:
            bad.event.result()
        return good, caught.value.key

    handle = racing.start()
    settle()

    good, failed = handle.result(0)
    assert (good.key, good.event.key, good.event.result(), failed) == ("step", "good", 2, "bad")


def test_an_event_wins_while_the_step_runs_which_is_then_cancelled(settle):
    async def stopped():
        await for_ever()

    @task
    def stoppable(ctx):
        stop, model = ctx.subscribe("stop", Decided), ctx.spawn("model", stopped)
        ctx.emit("press", Decided())
        winner = ctx.wait_for_any("race", model=model, stop=stop, timeout="30s")
        model.cancel()
        with pytest.raises(StepFailed) as caught:
            model.result()
        return winner.key, caught.value.caused_by(StepCancelled)

    handle = stoppable.start()
    settle()

    assert handle.result(0) == ("stop", True)


@pytest.mark.django_db
def test_it_suspends_between_attempts_and_a_timeout_leaves_the_step_going(durable):
    @task
    def patient(ctx):
        step = ctx.using(retry=LATER).spawn("flaky", fail_once)
        with pytest.raises(WaitTimeout):
            step.result(timeout="10m")
        return step.result()

    handle = patient.start()
    durable.drain()
    assert handle.status() == Status.WAITING
    durable.advance("59m")
    assert handle.status() == Status.PENDING
    durable.advance("2m")
    assert handle.result(0) == "second"


def test_a_body_that_returns_waits_for_its_steps_and_fails_of_an_unread_failure(settle):
    @task
    def careless(ctx):
        ctx.spawn("bad", fail)
        ctx.spawn("good", note, "good")

    handle = careless.start()
    settle()

    with pytest.raises(ExecutionFailed, match="step 'bad' failed"):
        handle.result(0)
    assert sorted(notes()) == ["failed", "good"]


@pytest.mark.django_db
def test_a_cancel_reaches_the_steps_outside_a_shield(durable):
    @task
    def two(ctx):
        ctx.using(retry=LATER).spawn("plain", fail_once)
        with ctx.shield():
            ctx.using(retry=LATER).spawn("shielded", fail_once)
        try:
            ctx.wait_for_event("never", Decided)
        except Cancelled:
            ctx.step("undo", note, "undo")
            raise

    handle = two.start()
    durable.drain()
    handle.cancel()
    durable.advance("2h", replay_each_step=True)

    assert handle.status() == Status.CANCELLED
    ends = {entry.key: entry.status for entry in durable.history(handle)}
    assert (ends["plain"], ends["shielded"], notes()) == ("failed", "succeeded", ["undo"])


@pytest.mark.django_db
def test_a_step_ranks_among_events_by_when_its_outcome_was_stored(durable):
    @task
    def late(ctx):
        before = ctx.subscribe("before", Decided.where(approval=1))
        after = ctx.subscribe("after", Decided.where(approval=2))
        step = ctx.spawn("step", lambda: bool(emit(Decided(approval=1))))
        step.result()
        ctx.emit("second", Decided(approval=2))
        return list(ctx.wait_for_all("all", after=after, step=step, before=before))

    handle = late.start()
    durable.drain()
    assert handle.result(0) == ["before", "step", "after"]
