import pytest

from durable_tasks import (
    Cancelled,
    Event,
    ExecutionFailed,
    Retry,
    Status,
    current_step,
    emit,
    task,
)
from durable_tasks.models import Execution, Subscription
from tests.support.notes import note, notes


class Tick(Event):
    number: int = 0


def test_the_same_execution_goes_on_with_new_arguments_and_an_empty_history(durable):
    @task
    def count(ctx, keys, *, left):
        keys = [*keys, ctx.step("key", lambda: current_step().idempotency_key)]
        if left:
            ctx.continue_as_new(keys, left=left - 1)
        return keys

    handle = count.start([], left=2)
    durable.drain(replay_each_step=True)

    assert len(set(handle.result())) == 3
    assert [(entry.key, entry.occurrence) for entry in durable.history(handle)] == [("key", 1)]
    assert Execution.objects.count() == 1


def test_each_continuation_has_its_own_attempts_and_step_limit(durable, settings):
    settings.DURABLE_TASKS = {"MAX_STEPS": 3}

    @task(retry=Retry(attempts=2, delay=0))
    def flaky(ctx, left):
        ctx.step("a", int)
        ctx.step("b", int)
        if ctx.attempt == 1:
            raise OSError
        return ctx.continue_as_new(left - 1) if left else "done"

    handle = flaky.start(3)
    durable.drain()

    assert handle.result() == "done"


def test_except_exception_cannot_swallow_it(durable):
    @task
    def guarded(ctx, again):
        if not again:
            return "second"
        try:
            ctx.continue_as_new(False)
        except Exception:
            return "swallowed"

    handle = guarded.start(True)
    durable.drain()

    assert handle.result() == "second"


def test_arguments_that_do_not_fit_fail_at_once(durable):
    @task
    def wrong(ctx, number):
        ctx.continue_as_new()

    handle = wrong.start(1)
    durable.drain()

    with pytest.raises(ExecutionFailed, match="do not fit"):
        handle.result()


def test_a_subscription_does_not_carry_over(durable):
    @task
    def listens(ctx, first):
        tick = ctx.subscribe("tick", Tick)
        if first:
            ctx.emit("tick", Tick(number=1))
            ctx.sleep("pause", "1h")
            ctx.subscribe("other", Tick)
            ctx.continue_as_new(False)
        return tick.wait().number

    handle = listens.start(True)
    durable.advance("1h")
    assert Subscription.objects.count() == 1
    emit(Tick(number=2))
    durable.drain()

    assert handle.result() == 2


@task
def child(ctx):
    ctx.wait_for_event("tick", Tick)


def test_children_of_earlier_continuations_run_on_and_are_cancelled_with_it(durable):
    @task
    def spawner(ctx, left):
        ctx.start("child", child)
        return ctx.continue_as_new(left - 1) if left else ctx.sleep("rest", "1d")

    handle = spawner.start(2)
    durable.drain()
    assert handle.child_counts() == {Status.WAITING: 3}
    handle.cancel()
    durable.drain()

    assert handle.child_counts() == {Status.CANCELLED: 3}


def test_a_parent_gets_the_result_of_the_last_continuation(durable):
    @task
    def countdown(ctx, left):
        return ctx.continue_as_new(left - 1) if left else "lift-off"

    @task
    def parent(ctx):
        return ctx.invoke("child", countdown, 3)

    handle = parent.start()
    durable.drain()

    assert handle.result() == "lift-off"


def test_a_shielded_continuation_does_not_forget_a_cancel(durable):
    @task
    def loop(ctx, first):
        if first:
            with ctx.shield():
                ctx.sleep("pause", "1h")
                ctx.continue_as_new(False)
        try:
            ctx.step("work", note, "work")
        except Cancelled:
            ctx.step("undo", note, "undo")

    handle = loop.start(True)
    durable.drain()
    handle.cancel()
    durable.advance("1h")

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undo"])


def test_a_cancelled_body_cannot_escape_into_a_continuation(durable):
    @task
    def stubborn(ctx):
        ctx.step("begin", note, "begin")
        try:
            ctx.sleep("pause", "1d")
        except Cancelled:
            ctx.continue_as_new()

    handle = stubborn.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["begin"])


def test_a_cancel_that_meets_the_continuation_is_replayed_like_any_other(durable):
    @task
    def loop(ctx):
        with ctx.shield():
            ctx.sleep("pause", "1h")
        try:
            ctx.continue_as_new()
        except Cancelled:
            ctx.step("undo", note, "undo")

    handle = loop.start()
    durable.drain()
    handle.cancel()
    durable.advance("1h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undo"])
