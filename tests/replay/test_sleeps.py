"""Sleeping, and what a suspension does to the code that it passes through."""

from contextlib import suppress
from datetime import timedelta
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from durable_tasks import Retry, Status, task
from tests.support.notes import note, notes


@task(retry=Retry(attempts=1))
def sleeper(ctx, until):
    ctx.sleep("nap", until)


@pytest.mark.parametrize(
    "until",
    [
        lambda: "2h",
        lambda: 7200,
        lambda: timedelta(hours=2),
        lambda: (timezone.now() + timedelta(hours=2)).astimezone(ZoneInfo("Asia/Kolkata")),
    ],
    ids=["text", "seconds", "timedelta", "datetime"],
)
def test_a_sleeper_waits_until_its_time(durable, until):
    handle = sleeper.start(until())

    durable.advance("1h55m")
    assert handle.status() == Status.WAITING
    durable.advance("10m")
    assert handle.status() == Status.SUCCEEDED


def test_a_sleep_that_is_already_over_goes_straight_on(durable):
    handles = sleeper.start_many([(0,), (timezone.now() - timedelta(days=1),)])
    durable.drain()

    assert [handle.status() for handle in handles] == [Status.SUCCEEDED] * 2


def test_a_replay_does_not_move_a_sleep(durable):
    @task
    def drifting(ctx):
        ctx.sleep("nap", next(durations))

    durations = iter(["1h", "1w"])
    handle = drifting.start()
    durable.advance("2h")

    assert handle.status() == Status.SUCCEEDED


def test_sleeping_costs_no_attempt(durable):
    @task(retry=Retry(attempts=1))
    def restless(ctx):
        for _ in range(5):
            ctx.sleep("nap", "1h")
        return ctx.attempt

    handle = restless.start()
    durable.advance("4h30m")
    assert handle.status() == Status.WAITING
    durable.advance("1h")

    assert handle.result() == 1


def test_except_exception_does_not_swallow_a_suspension(durable):
    went_on = Mock()

    @task
    def careful(ctx):
        with suppress(Exception):
            ctx.sleep("nap", "1h")
        went_on()

    careful.start()
    durable.drain()

    went_on.assert_not_called()


def test_a_step_in_finally_runs_once_after_the_sleep_and_plain_code_every_time(durable):
    plain = Mock()

    @task
    def borrower(ctx):
        try:
            ctx.sleep("hold", "1h")
            ctx.step("use", note, "used")
            ctx.sleep("hold", "1h")
        finally:
            plain()
            ctx.step("release", note, "released")

    borrower.start()
    durable.drain()
    assert notes() == []
    durable.advance("3h")

    assert (notes(), plain.call_count) == (["used", "released"], 3)


def test_a_step_in_finally_waits_for_the_last_attempt_of_the_one_before(durable):
    flaky = Mock(side_effect=[OSError, None])

    @task(retry=Retry(delay="1h"))
    def borrower(ctx):
        try:
            ctx.step("use", flaky)
        finally:
            ctx.step("release", note, "released")

    borrower.start()
    durable.drain()
    assert notes() == []
    durable.advance("2h")

    assert notes() == ["released"]


def test_once_suspended_every_call_raises_again_and_records_nothing(durable):
    returned = []

    @task
    def stubborn(ctx):
        for call in (
            lambda: ctx.sleep("nap", "1h"),
            lambda: ctx.step("step", note, "ran"),
            lambda: ctx.now(),
            lambda: ctx.sleep("blink", 0),
        ):
            with suppress(BaseException):
                returned.append(call())

    handle = stubborn.start()
    durable.drain()

    assert (returned, notes()) == ([], [])
    assert [record.key for record in durable.history(handle)] == ["nap"]


@pytest.mark.parametrize(
    ("afterwards", "warning"),
    [(Mock(return_value="early"), "returned"), (Mock(side_effect=OSError), "raised OSError")],
)
def test_what_a_suspended_body_returns_or_raises_is_ignored_with_a_warning(
    durable, caplog, afterwards, warning
):
    @task(retry=Retry(attempts=1))
    def swallower(ctx):
        try:
            ctx.sleep("nap", "1h")
        except BaseException:
            return afterwards()
        return "rested"

    handle = swallower.start()
    durable.drain()
    assert handle.status() == Status.WAITING
    durable.advance("2h")

    assert handle.result() == "rested"
    (message,) = caplog.messages
    assert f"{handle.id}: the body {warning} after it was suspended" in message
