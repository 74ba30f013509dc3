from contextlib import suppress

import pytest

from durable_tasks import (
    Cancelled,
    Event,
    ExecutionCancelled,
    ExecutionFailed,
    PermanentError,
    Retry,
    RetryAfter,
    Status,
    emit,
    get_execution,
    task,
)
from durable_tasks.models import EmittedEvent, Execution, Subscription
from tests.support.notes import note, notes


class Go(Event):
    pass


def fail():
    raise RetryAfter("1d")


def cancel_from_outside(ctx, **options):
    """A step, during which the execution is cancelled."""
    ctx.step("meanwhile", lambda: get_execution(ctx.execution_id).cancel(**options))


@task
def idle(ctx, _=None):
    ctx.sleep("nap", "1w")


WAITS = {
    "sleep": lambda ctx: ctx.sleep("k", "1d"),
    "event": lambda ctx: ctx.wait_for_event("k", Go),
    "handle": lambda ctx: ctx.subscribe("k", Go).wait(),
    "mailbox": lambda ctx: ctx.listen("k", Go).wait(timeout="1d"),
    "race": lambda ctx: ctx.wait_for_any("k", go=Go, late=ctx.timer("t", "1d")),
    "all": lambda ctx: ctx.wait_for_all("k", go=Go, child=ctx.start("c", idle)),
    "child": lambda ctx: ctx.invoke("k", idle),
    "map": lambda ctx: ctx.map("k", idle, [1, 2], concurrency=1),
    "backoff": lambda ctx: ctx.step("k", fail),
}


@task
def saga(ctx, wait="sleep"):
    ctx.step("book", note, "booked")
    try:
        WAITS[wait](ctx)
    except Exception:
        ctx.step("swallow", note, "swallowed")
    except Cancelled as cancelled:
        ctx.step("undo", note, f"undone: {cancelled.reason}")
        raise


@pytest.mark.parametrize("wait", WAITS)
def test_the_current_wait_raises_cancelled_and_the_body_compensates(durable, wait):
    handle = saga.start(wait)
    durable.drain()
    assert handle.cancel("changed my mind")
    durable.drain(replay_each_step=True)

    assert notes() == ["booked", "undone: changed my mind"]
    with pytest.raises(ExecutionCancelled, match="changed my mind"):
        handle.result()
    assert not Subscription.objects.exists()
    assert not Execution.objects.exclude(status=Status.CANCELLED).exists()


@pytest.mark.parametrize("wait", WAITS)
def test_force_runs_no_more_code(durable, wait):
    handle = saga.start(wait)
    durable.drain()
    assert handle.cancel(force=True)
    assert handle.status() == Status.CANCELLED
    emit(Go())
    durable.advance("2d")

    assert notes() == ["booked"]
    assert not Subscription.objects.exists()
    assert not Execution.objects.exclude(status=Status.CANCELLED).exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda ctx: ctx.step("k", note, "step"),
        lambda ctx: ctx.using(atomic=True).step("k", note, "atomic"),
        lambda ctx: ctx.now("k"),
        lambda ctx: ctx.emit("k", Go()),
        lambda ctx: ctx.subscribe("k", Go),
        lambda ctx: ctx.timer("k", "1h"),
        lambda ctx: ctx.sleep("k", 0),
        lambda ctx: ctx.start("k", idle),
        lambda ctx: ctx.start("k", idle.using(dedupe_key="k")),
        lambda ctx: ctx.map("k", idle, [1]),
        lambda ctx: ctx.continue_as_new(),
    ],
)
def test_the_next_unrecorded_call_raises_cancelled_and_does_nothing(durable, call):
    @task
    def running(ctx):
        cancel_from_outside(ctx)
        try:
            call(ctx)
        except Cancelled:
            ctx.sleep("replay", "1h")
            ctx.step("undo", note, "undone")

    handle = running.start()
    durable.advance("1h")

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone"])
    assert handle.child_counts() == {}
    assert not EmittedEvent.objects.exists()


@pytest.mark.parametrize("delay", [None, "1h"])
def test_one_that_never_ran_is_cancelled_on_the_spot(durable, delay):
    handle = saga.using(delay=delay).start()
    assert handle.cancel()
    assert handle.status() == Status.CANCELLED
    durable.advance("2h")

    assert notes() == []


def test_a_failed_one_is_cancelled_on_the_spot(durable):
    @task
    def failing(ctx):
        ctx.subscribe("go", Go)
        note("ran")
        raise PermanentError

    handle = failing.start()
    durable.drain()
    assert handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["ran"])
    assert not Subscription.objects.exists()


def test_a_body_that_is_backing_off_is_woken_for_it(durable):
    @task(retry=Retry(delay="1d"))
    def flaky(ctx):
        ctx.step("book", note, "booked")
        if ctx.attempt == 1:
            raise OSError
        try:
            ctx.step("go on", note, "went on")
        except Cancelled:
            ctx.step("undo", note, "undone")

    handle = flaky.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["booked", "undone"])


def test_a_step_that_fails_after_the_cancel_does_not_back_off_first(durable):
    @task
    def unlucky(ctx):
        ctx.step("work", lambda: get_execution(ctx.execution_id).cancel() and fail())

    handle = unlucky.start()
    durable.drain()

    assert handle.status() == Status.CANCELLED


def test_a_body_that_returns_before_delivery_succeeds(durable):
    @task
    def nearly_done(ctx):
        cancel_from_outside(ctx)
        return "done"

    handle = nearly_done.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == "done"
    assert not handle.cancel(force=True)
    assert handle.status() == Status.SUCCEEDED


@task
def slow_undo(ctx):
    go = ctx.subscribe("go", Go)
    try:
        go.wait()
    except Cancelled:
        ctx.step("begin", note, "undoing")
        ctx.sleep("cool off", "1h")
        ctx.step("end", note, "undone")
        go.wait()
        return "ignored"


def test_a_compensation_that_sleeps_resumes_and_ends_as_cancelled(durable):
    handle = slow_undo.start()
    durable.drain()
    handle.cancel("first")
    durable.drain(replay_each_step=True)
    emit(Go())
    assert handle.cancel("second")
    durable.advance("30m")
    assert (handle.status(), notes()) == (Status.WAITING, ["undoing"])
    durable.advance("30m", replay_each_step=True)

    assert notes() == ["undoing", "undone"]
    with pytest.raises(ExecutionCancelled, match="first"):
        handle.result()
    assert not handle.cancel()


def test_force_ends_a_compensation_that_is_under_way(durable):
    handle = slow_undo.start()
    durable.drain()
    handle.cancel()
    durable.drain()
    handle.cancel(force=True)
    durable.advance("2h")

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undoing"])


def test_a_failed_compensation_fails_and_its_retry_ends_as_cancelled(durable):
    undo = durable.stub_step("undo", side_effect=[PermanentError("bank is down"), None])
    handle = saga.start()
    durable.drain()
    handle.cancel()
    durable.drain()
    with pytest.raises(ExecutionFailed, match="bank is down"):
        handle.result()
    handle.retry()
    durable.drain()

    assert (handle.status(), undo.call_count) == (Status.CANCELLED, 2)


def test_a_shield_puts_it_off_until_after_the_outermost_block(durable):
    @task
    def transfer(ctx):
        with ctx.shield():
            with ctx.shield():
                ctx.step("debit", note, "debit")
                ctx.sleep("clearing", "1h")
            ctx.step("credit", note, "credit")
        ctx.step("advertise", note, "advertise")

    handle = transfer.start()
    durable.drain()
    handle.cancel()
    durable.advance("30m", replay_each_step=True)
    assert (handle.status(), notes()) == (Status.WAITING, ["debit"])
    durable.advance("30m", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["debit", "credit"])


def test_a_shielded_step_keeps_its_backoff(durable):
    @task
    def polite(ctx):
        with ctx.shield():
            ctx.step("call", int)
        ctx.now()

    call = durable.stub_step("call", side_effect=[RetryAfter("1h"), None])
    handle = polite.start()
    durable.drain()
    handle.cancel()
    durable.advance("30m")
    assert call.call_count == 1
    durable.advance("30m")

    assert (handle.status(), call.call_count) == (Status.CANCELLED, 2)


def test_a_shielded_wait_for_a_child_spares_the_child(durable):
    @task
    def parent(ctx):
        with ctx.shield():
            ctx.invoke("child", saga, "event")
        ctx.now()

    handle = parent.start()
    durable.drain()
    handle.cancel()
    durable.drain()
    emit(Go())
    durable.drain()

    assert (handle.status(), handle.child_counts()) == (Status.CANCELLED, {Status.SUCCEEDED: 1})


def test_force_goes_through_a_shield(durable):
    @task
    def shielded(ctx):
        with ctx.shield(), suppress(BaseException):
            cancel_from_outside(ctx, force=True)
        ctx.step("next", note, "next")

    handle = shielded.start()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, [])


@task
def family(ctx, generations):
    try:
        if generations:
            ctx.start("child", family, generations - 1)
        ctx.sleep("nap", "1d")
    except Cancelled as cancelled:
        ctx.step("undo", note, f"{generations}: {cancelled.reason}")


@pytest.mark.parametrize(
    ("force", "undone"), [(False, ["0: stop", "1: stop", "2: stop"]), (True, [])]
)
def test_it_cascades_down_the_generations_in_the_same_way(settle, force, undone):
    handle = family.start(2)
    settle()
    handle.cancel("stop", force=force)
    settle()

    assert sorted(notes()) == undone
    assert Execution.objects.filter(status=Status.CANCELLED).count() == 3


@pytest.mark.parametrize("force", [False, True])
def test_detached_children_are_spared(durable, force):
    @task
    def parent(ctx):
        ctx.start("by task", idle.using(detached=True))
        ctx.using(detached=True).start("by ctx", idle)
        ctx.start("attached", idle)
        ctx.using(detached=True).map("map", idle, [1, 2], concurrency=1)

    handle = parent.start()
    durable.drain()
    handle.cancel(force=force)
    durable.advance("2w")

    assert handle.child_counts() == {Status.SUCCEEDED: 4, Status.CANCELLED: 1}


def test_children_started_by_the_compensation_are_not_cancelled(durable):
    @task
    def parent(ctx):
        try:
            ctx.invoke("work", idle)
        except Cancelled:
            ctx.invoke("undo", idle)

    handle = parent.start()
    durable.drain()
    handle.cancel()
    durable.advance("1w", replay_each_step=True)

    assert handle.status() == Status.CANCELLED
    assert handle.child_counts() == {Status.CANCELLED: 1, Status.SUCCEEDED: 1}


def test_a_compensation_can_wait_for_its_children_s_own(durable):
    @task
    def parent(ctx):
        child = ctx.start("child", saga)
        try:
            child.result()
        except Cancelled:
            ended = ctx.wait_for_any("tidied", child=child).event
            ctx.step("last", note, ended.status.value)

    handle = parent.start()
    durable.drain()
    handle.cancel("stop")
    durable.drain(replay_each_step=True)

    assert notes() == ["booked", "undone: stop", "cancelled"]
