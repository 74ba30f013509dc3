"""The body's own attempts, and what `ctx` tells it and does for it."""

import sys
from datetime import UTC, timedelta
from unittest.mock import Mock

import pytest
from django.utils import timezone

from durable_tasks import (
    Event,
    ExecutionFailed,
    PermanentError,
    Retry,
    RetryAfter,
    Status,
    task,
)
from durable_tasks.models import EmittedEvent, Execution


class Announced(Event):
    number: int = 0


def test_an_exception_in_the_body_is_retried_without_repeating_its_steps(durable):
    fn, attempts = Mock(return_value=None), []

    @task(retry=Retry(attempts=3, delay="1h", factor=1, jitter=0))
    def broken(ctx):
        attempts.append(ctx.attempt)
        ctx.step("call", fn)
        raise ValueError(f"attempt {ctx.attempt}")

    handle = broken.start()
    durable.advance("55m")
    assert (attempts, handle.status()) == ([1], Status.PENDING)
    durable.advance("1d")

    assert (attempts, fn.call_count) == ([1, 2, 3], 1)
    with pytest.raises(ExecutionFailed, match="ValueError: attempt 3"):
        handle.result()


@pytest.mark.parametrize("error", [PermanentError("no"), KeyError("no")])
def test_the_body_gives_up_on_permanent_errors_and_the_listed_ones(durable, error):
    @task(retry=Retry(give_up_on=(LookupError,)))
    def hopeless(ctx):
        raise error

    handle = hopeless.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=type(error).__name__):
        handle.result()


def test_retry_after_in_the_body_sets_its_next_delay(durable):
    @task
    def throttled(ctx):
        if ctx.attempt == 1:
            raise RetryAfter("10h")

    handle = throttled.start()
    durable.advance("9h55m")
    assert handle.status() == Status.PENDING
    durable.advance("10m")
    assert handle.status() == Status.SUCCEEDED


def test_an_uncaught_timeout_or_closed_subscription_is_not_retried(durable):
    @task
    def impatient(ctx, wait_again):
        announced = ctx.subscribe("announced", Announced)
        try:
            announced.wait(0)
        finally:
            if wait_again:
                announced.wait()

    handles = impatient.start_many([(False,), (True,)])
    durable.drain()

    for handle, error in zip(handles, ["WaitTimeout", "SubscriptionClosed"], strict=True):
        with pytest.raises(ExecutionFailed, match=f"{error}.*'announced'"):
            handle.result()


def test_a_task_s_result_that_cannot_be_stored_fails_it_without_a_retry(durable):
    @task
    def careless(ctx):
        return {"ids": {1, 2}}

    handle = careless.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r'SerializationError.*result\["ids"\].*sorted'):
        handle.result()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (Mock(side_effect=ValueError("a\0b \ud800")), r"ValueError: a.+b"),
        (Mock(side_effect=Unprintable), "Unprintable"),
        (lambda: sys.exit(3), "SystemExit: 3"),
    ],
    ids=["nul", "unprintable", "exit"],
)
def test_any_exception_can_be_recorded(durable, fail, message, in_step):
    @task(retry=Retry(attempts=2, delay=0))
    def awkward(ctx):
        ctx.step("fail", fail) if in_step else fail()

    handle = awkward.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=message):
        handle.result()


def test_the_context_knows_its_execution_on_every_run(durable):
    seen = []

    @task
    def curious(ctx):
        seen.append((ctx.execution_id, ctx.created_at))
        ctx.sleep("nap", "1h")

    handle = curious.start()
    durable.advance("2h")

    assert seen == [(handle.id, Execution.objects.get().created_at)] * 2


def test_now_is_the_database_s_time_when_the_body_first_came_there(durable):
    seen = []

    @task
    def stopwatch(ctx):
        seen.append(ctx.now())
        ctx.sleep("nap", "1d")
        return ctx.now()

    handle = stopwatch.start()
    durable.advance("1d1m")

    first, replayed = seen
    assert (replayed, replayed.tzinfo, first.tzinfo) == (first, UTC, UTC)
    assert handle.result() - first >= timedelta(days=1)
    # The kit has moved the database's clock, and not this process's.
    assert handle.result() > timezone.now()


def test_ctx_emit_happens_once_through_replays_retries_and_crashes(durable):
    @task
    def listener(ctx):
        return ctx.wait_for_event("announced", Announced).number

    @task(retry=Retry(attempts=2, delay=0))
    def announcer(ctx):
        ctx.emit("announce", Announced(number=7))
        ctx.step("crash", int)
        ctx.sleep("nap", "1h")
        raise OSError

    listening = listener.start()
    durable.drain()
    handle = announcer.start()
    durable.crash_after("crash")
    durable.advance("2h")
    handle.retry()
    durable.drain()

    assert listening.result() == 7
    assert EmittedEvent.objects.count() == 1
