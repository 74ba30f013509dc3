"""Steps: their results, their failures and their budgets."""

import gc
import weakref
from datetime import timedelta
from decimal import Decimal
from unittest.mock import Mock
from uuid import UUID

import pytest

from durable_tasks import (
    ExecutionFailed,
    PermanentError,
    Retry,
    RetryAfter,
    SerializationError,
    Status,
    StepFailed,
    current_step,
    task,
)
from tests.app.models import Note

HOURLY = Retry(attempts=3, delay="1h", factor=1, jitter=0)


def test_a_step_gets_its_arguments_whatever_they_are_called(durable):
    fn = Mock(return_value="done")

    @task
    def caller(ctx):
        return ctx.step("call", fn, 1, key=2, fn=3, self=4, timeout=5, retry=6)

    handle = caller.start()
    durable.drain()

    assert handle.result() == "done"
    fn.assert_called_once_with(1, key=2, fn=3, self=4, timeout=5, retry=6)


@pytest.mark.parametrize(
    "value",
    [
        None,
        False,
        0,
        "",
        UUID(int=7),
        Decimal("1.50"),
        {1: "a"},
        {"b": (1, b"\0"), "a": "\0\ud800 %s"},
        {"$uuid": str(UUID(int=7))},
        {"$tuple": [1], "$": None},
    ],
    ids=ascii,
)
def test_a_result_is_stored_once_and_is_the_same_live_and_replayed(durable, value):
    fn, seen = Mock(return_value=value), []

    @task
    def keeper(ctx, argument):
        seen.extend([argument, ctx.step("get", fn)])
        ctx.sleep("nap", "1h")
        return seen[-1]

    handle = keeper.start(value)
    durable.advance("2h")

    assert fn.call_count == 1
    assert [*map(repr, seen), repr(handle.result())] == [repr(value)] * 5


def test_changing_a_result_does_not_change_what_is_replayed(durable):
    @task
    def appender(ctx):
        items = ctx.step("load", list)
        items.append("mine")
        ctx.sleep("nap", "1h")
        return items

    handle = appender.start()
    durable.advance("2h")

    assert handle.result() == ["mine"]


def test_a_step_whose_record_was_lost_runs_again_and_earlier_ones_do_not(durable):
    first, second = Mock(return_value=1), Mock(return_value=2)

    @task(retry=Retry(attempts=1))
    def two_steps(ctx):
        return ctx.step("first", first) + ctx.step("second", second)

    handle = two_steps.start()
    durable.crash_after("second")
    durable.drain()

    assert (handle.result(), first.call_count, second.call_count) == (3, 1, 2)


def test_a_failing_step_backs_off_by_its_policy_until_it_is_out_of_attempts(durable):
    fn = Mock(side_effect=OSError("down"))

    @task(retry=Retry(attempts=4, delay="1h", factor=3, max_delay="5h", jitter=0))
    def stubborn(ctx):
        ctx.step("call", fn)

    handle = stubborn.start()
    durable.drain()
    for attempts, hours in enumerate([1, 3, 5], 1):
        durable.advance(timedelta(hours=hours, minutes=-5))
        assert (fn.call_count, handle.status()) == (attempts, Status.PENDING)
        durable.advance("6m")

    assert (fn.call_count, handle.status()) == (4, Status.FAILED)


def test_each_step_has_its_own_budget_and_so_has_the_body(durable):
    def third_time_lucky():
        if current_step().attempt < 3:
            raise OSError
        return current_step().attempt

    @task(retry=HOURLY)
    def unlucky(ctx):
        attempts = [ctx.step(key, third_time_lucky) for key in ("a", "a", "b")]
        if ctx.attempt < 3:
            raise OSError
        return attempts, ctx.step("c", third_time_lucky), ctx.attempt

    handle = unlucky.start()
    durable.advance("1d")

    assert handle.result() == ([3, 3, 3], 3, 3)


def test_using_sets_the_policy_of_one_step_only(durable):
    impatient, ordinary = Mock(side_effect=OSError), Mock(side_effect=OSError)

    @task(retry=HOURLY)
    def mixed(ctx):
        with pytest.raises(StepFailed):
            ctx.using(retry=Retry(attempts=1)).step("impatient", impatient)
        ctx.step("ordinary", ordinary)

    mixed.start()
    durable.advance("1d")

    assert (impatient.call_count, ordinary.call_count) == (1, 3)


def test_the_body_does_not_see_an_attempt_that_will_be_retried(durable):
    @task(retry=HOURLY)
    def guarded(ctx):
        try:
            return ctx.step("call", fn)
        except Exception:
            return "caught"

    fn = Mock(side_effect=[OSError, "second"])
    handle = guarded.start()
    durable.advance("2h")

    assert handle.result() == "second"


@pytest.mark.parametrize("error", [PermanentError("no"), KeyError("no")])
def test_permanent_errors_and_those_to_give_up_on_are_not_retried(durable, error):
    fn = Mock(side_effect=error)

    @task(retry=Retry(give_up_on=(LookupError,)))
    def hopeless(ctx):
        ctx.step("call", fn)

    handle = hopeless.start()
    durable.drain()

    assert (handle.status(), fn.call_count) == (Status.FAILED, 1)


def test_retry_after_sets_the_next_delay_only(durable):
    fn = Mock(side_effect=[RetryAfter("10h"), OSError, "through"])

    @task(retry=HOURLY)
    def throttled(ctx):
        return ctx.step("call", fn)

    handle = throttled.start()
    durable.advance("9h55m")
    assert fn.call_count == 1
    durable.advance("70m")

    assert handle.result() == "through"


def test_a_caught_step_failed_is_replayed_the_same_without_running_the_step(durable):
    charge, seen = Mock(side_effect=ConnectionResetError("declined")), []

    @task(retry=Retry(attempts=1))
    def checkout(ctx):
        try:
            ctx.step("charge", charge)
        except StepFailed as failure:
            causes = [failure.caused_by(c) for c in (ConnectionResetError, OSError, ValueError)]
            seen.append((failure.key, failure.error_type, failure.message, causes))
            ctx.sleep("nap", "1h")
            return "invoiced"

    handle = checkout.start()
    durable.advance("2h")

    assert (handle.result(), charge.call_count) == ("invoiced", 1)
    assert seen == [("charge", "ConnectionResetError", "declined", [True, True, False])] * 2


def test_an_uncaught_step_failed_ends_it_at_once_and_names_the_step_and_its_error(durable):
    @task
    def checkout(ctx):
        ctx.using(retry=Retry(attempts=1)).step("charge", Mock(side_effect=OSError("declined")))

    handle = checkout.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"'charge'.*OSError.*declined"):
        handle.result()


def test_a_result_that_cannot_be_stored_fails_the_step_without_a_retry(durable):
    load = Mock(return_value={"lines": [1, 2, Note(pk=3)]})

    @task
    def loader(ctx):
        try:
            ctx.step("load", load)
        except StepFailed as failure:
            return failure.caused_by(SerializationError), failure.message

    handle = loader.start()
    durable.drain()

    caused, message = handle.result()
    assert (caused, load.call_count) == (True, 1)
    assert 'result["lines"][2]' in message
    assert "its pk" in message


def test_a_type_error_inside_a_step_is_an_ordinary_failure(durable):
    def add(number):
        return number + (None if current_step().attempt == 1 else 1)

    @task(retry=HOURLY)
    def adder(ctx):
        return ctx.step("add", add, 1)

    handle = adder.start()
    durable.advance("2h")

    assert handle.result() == 2


def test_the_idempotency_key_lasts_through_attempts_and_retry_and_is_each_step_s_own(durable):
    keys = []

    def call_out():
        step = current_step()
        keys.append((step.key, step.attempt, step.idempotency_key))
        if len(keys) <= 2:
            raise OSError

    @task(retry=Retry(attempts=2, delay=0))
    def payer(ctx, again):
        for key in ("pay", "pay", "tip"):
            ctx.step(key, call_out)
        if again:
            ctx.continue_as_new(False)

    handle = payer.start(True)
    durable.drain()
    handle.retry()
    durable.drain()
    payer.start(False)
    durable.drain()

    first = keys[0][2]
    assert keys[:3] == [("pay", 1, first), ("pay", 2, first), ("pay", 1, first)]
    assert len({key for _, _, key in keys[2:]}) == len(keys[2:]) == 9


def test_a_run_that_backs_off_frees_its_history_without_a_collection(durable):
    class Function:
        def __call__(self):
            raise OSError

    functions = weakref.WeakSet()

    @task(retry=Retry(delay="1h"))
    def flaky(ctx):
        functions.add(function := Function())
        ctx.step("flaky", function)

    handle = flaky.start()
    gc.disable()
    try:
        durable.drain()
        assert handle.status() == Status.PENDING and not functions
    finally:
        gc.enable()
