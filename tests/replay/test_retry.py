"""`handle.retry()`: what it clears, what it keeps and when it refuses."""

from contextlib import suppress
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from durable_tasks import (
    Event,
    PermanentError,
    Retry,
    RetryRefused,
    Status,
    StepFailed,
    TimedOut,
    emit,
    task,
)
from tests.support.engine.by_hand import run_ready
from tests.support.events import Replied
from tests.support.notes import note, notes

TWICE = Retry(attempts=2, delay=0)


class Confirmed(Event):
    number: int = 0


@task(retry=Retry(attempts=1))
def fails_until_fixed(ctx):
    ctx.step("check", lambda: notes().index("fixed"))


def test_the_step_that_ended_it_runs_again_with_a_fresh_budget(durable):
    charge = Mock(side_effect=[OSError, OSError, OSError, "charged"])

    @task(retry=TWICE)
    def checkout(ctx):
        ctx.step("reserve", note, "reserved")
        return ctx.step("charge", charge)

    handle = checkout.start()
    durable.drain()
    assert handle.status() == Status.FAILED

    handle.retry()
    assert handle.status() == Status.PENDING
    durable.drain()

    assert (handle.result(), notes()) == ("charged", ["reserved"])


def test_the_body_gets_a_fresh_budget(durable):
    attempts = []

    @task(retry=TWICE)
    def broken(ctx):
        attempts.append(ctx.attempt)
        raise OSError

    handle = broken.start()
    durable.drain()
    handle.retry()
    durable.drain()

    assert (attempts, handle.status()) == ([1, 2, 1, 2], Status.FAILED)


def test_caught_failures_and_settled_races_stay(durable):
    optional = Mock(side_effect=PermanentError)
    required = Mock(side_effect=[PermanentError, None])

    @task
    def checkout(ctx):
        with suppress(StepFailed):
            ctx.step("optional", optional)
        winner = ctx.wait_for_any("race", confirmed=Confirmed, timeout=0)
        ctx.step("required", required)
        return winner

    handle = checkout.start()
    durable.drain()
    emit(Confirmed())
    handle.retry()
    durable.drain()

    assert (handle.result(), optional.call_count) == (TimedOut(), 1)


def test_a_failure_that_the_body_caught_and_replaced_stays(durable):
    charge = Mock(side_effect=PermanentError)

    @task
    def checkout(ctx):
        try:
            ctx.step("charge", charge)
        except StepFailed as failure:
            raise PermanentError("no sale") from failure

    handle = checkout.start()
    durable.drain()
    handle.retry()
    durable.drain()

    assert (handle.status(), charge.call_count) == (Status.FAILED, 1)


@pytest.mark.parametrize(
    "wait",
    [
        lambda ctx: ctx.wait_for_event("confirmed", Confirmed, timeout="2h"),
        lambda ctx: ctx.subscribe("confirmed", Confirmed).wait("2h"),
    ],
    ids=["wait_for_event", "handle"],
)
def test_the_wait_that_ended_it_reopens_with_a_fresh_timeout(durable, wait):
    @task
    def waiter(ctx):
        return wait(ctx).number

    handle = waiter.start()
    durable.advance("3h")
    handle.retry()
    durable.advance("1h")
    assert handle.status() == Status.WAITING
    emit(Confirmed(number=7))
    durable.drain()

    assert handle.result() == 7


@pytest.mark.parametrize("claimed_first", [True, False], ids=["claim", "look-back"])
@pytest.mark.parametrize(
    ("timeout", "status"),
    [
        (lambda ctx: "1h", Status.SUCCEEDED),
        (lambda ctx: ctx.created_at + timedelta(hours=1), Status.FAILED),
    ],
    ids=["duration", "datetime"],
)
def test_a_retry_takes_a_late_event_unless_the_timeout_is_a_fixed_time(
    durable, timeout, status, claimed_first
):
    @task
    def waiter(ctx):
        ctx.wait_for_event("confirmed", Confirmed, timeout=timeout(ctx))

    handle = waiter.start()
    durable.advance("2h")
    emit(Confirmed())
    durable.drain()
    handle.retry()
    if claimed_first:
        run_ready()
    durable.drain()

    assert handle.status() == status


def test_an_event_that_came_while_it_was_failed_is_there_after_a_retry(durable):
    post = Mock(side_effect=[PermanentError, None])

    @task
    def asker(ctx):
        confirmed = ctx.subscribe("confirmed", Confirmed)
        ctx.step("post", post)
        return confirmed.wait().number

    handle = asker.start()
    durable.drain()
    emit(Confirmed(number=7))
    durable.drain()
    assert handle.status() == Status.FAILED
    handle.retry()
    durable.drain()

    assert handle.result() == 7


def test_it_refuses_and_names_the_calls_recorded_after_the_failure_unless_forced(durable):
    ship = Mock(side_effect=[PermanentError, "shipped"])

    @task
    def saga(ctx):
        try:
            return ctx.step("ship", ship)
        except StepFailed:
            ctx.step("refund", note, "refunded")
            ctx.emit("apologise", Confirmed())
            raise

    handle = saga.start()
    durable.drain()

    with pytest.raises(RetryRefused, match=r"'ship'.*'refund'.*'apologise'.*force=True"):
        handle.retry()
    assert handle.status() == Status.FAILED

    handle.retry(force=True)
    durable.drain()
    assert (handle.result(), notes()) == ("shipped", ["refunded"])


@pytest.mark.parametrize("force", [False, True])
def test_only_a_failed_execution_can_be_retried(durable, force):
    @task
    def sleeper(ctx, duration):
        ctx.sleep("nap", duration)

    handles = dict(zip(["succeeded", "waiting"], sleeper.start_many([(0,), ("1h",)]), strict=True))
    durable.drain()
    handles |= {"pending": sleeper.start(0), "cancelled": sleeper.start(0)}
    handles["cancelled"].cancel()

    for status, handle in handles.items():
        with pytest.raises(RetryRefused, match=f"Only a failed.*'{status}'"):
            handle.retry(force=force)
        assert handle.status() == status


@pytest.fixture
def failed(transactional_db, durable):
    """A committed execution that has failed, and would now succeed."""
    handle = fails_until_fixed.start()
    durable.drain()
    note("fixed")
    return handle


def test_retry_in_a_transaction_has_taken_effect_once_that_commits(failed):
    with transaction.atomic():
        failed.retry()

    # Were it still failed, result() would raise the old error.
    assert failed.status() == Status.PENDING


def test_a_retry_that_is_rolled_back_never_happens(failed, durable):
    with transaction.atomic():
        failed.retry()
        transaction.set_rollback(True)
    durable.drain()

    assert failed.status() == Status.FAILED


def test_a_retry_in_a_transaction_is_refused_at_the_call(failed):
    failed.cancel()

    with transaction.atomic(), pytest.raises(RetryRefused, match="'cancelled'"):
        failed.retry()


def test_an_uncommitted_retry_stalls_no_one_and_yields_to_a_cancel(failed, durable, connect):
    caller, other = connect(), connect()
    caller.begin()
    caller.call(failed.retry)

    assert other.call(failed.cancel) is True
    caller.commit()
    durable.drain()

    assert failed.status() == Status.CANCELLED


def test_a_retry_asked_for_twice_in_one_transaction_happens_once(transactional_db, durable):
    call = Mock(side_effect=PermanentError)

    @task
    def hopeless(ctx):
        ctx.step("call", call)

    handle = hopeless.start()
    durable.drain()
    with transaction.atomic():
        handle.retry()
        handle.retry()
    durable.drain()

    assert call.call_count == 2


def test_a_retry_is_refused_while_another_live_execution_holds_its_dedupe_key(durable):
    @task
    def sync(ctx, fail):
        if fail:
            raise PermanentError("down")
        ctx.sleep("pause", "1h")

    keyed = sync.using(dedupe_key="account", dedupe_while="live")
    failed = keyed.start(True)
    durable.drain()
    live = keyed.start(False)

    with pytest.raises(RetryRefused, match=str(live.id)):
        failed.retry()
    durable.advance("1h")
    failed.retry()
    assert failed.status() == Status.PENDING


def test_the_statements_of_a_retry_do_not_grow_with_the_failed_children(durable):
    """Dispatch waits while they run."""

    @task
    def late(ctx, number):
        ctx.subscribe("never", Replied).wait("1m")

    @task
    def parent(ctx, count):
        ctx.map("items", late, range(count))

    def statements(count):
        handle = parent.start(count)
        durable.advance("2m")
        with CaptureQueriesContext(connection) as captured:
            handle.retry()
        assert handle.child_counts() == {Status.PENDING: count}
        durable.advance("2m")
        return len(captured)

    assert statements(20) == statements(2)


def refuse():
    raise PermanentError("down")


def test_a_retry_does_not_revive_two_children_with_one_dedupe_key(durable):
    @task
    def sync(ctx):
        ctx.step("sync", refuse)

    @task
    def item(ctx, minutes):
        ctx.sleep("pause", 60 * minutes)
        ctx.invoke("sync", sync.using(dedupe_key="account", dedupe_while="live"))

    @task
    def parent(ctx):
        ctx.map("items", item, [1, 2])

    handle = parent.start()
    durable.advance("5m")
    with pytest.raises(RetryRefused, match="same dedupe_key"):
        handle.retry()


def test_two_executions_that_failed_each_other_can_be_asked_to_retry(transactional_db, durable):
    @task
    def second(ctx):
        ctx.invoke("first", first.using(dedupe_key="only", dedupe_while="live"))

    @task
    def first(ctx):
        child = ctx.start("second", second)
        ctx.sleep("pause", "1m")
        ctx.step("work", int)
        child.result()

    durable.stub_step("work", side_effect=[PermanentError, None])
    handle = first.using(dedupe_key="only", dedupe_while="live").start()
    durable.advance("2m")
    handle.retry()
    durable.drain()
    assert handle.status() == Status.FAILED

    with transaction.atomic():
        handle.retry()
    assert handle.status() == Status.PENDING
