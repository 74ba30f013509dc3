import datetime as dt

import freezegun
import pytest
import time_machine
from django.utils import timezone

from durable_tasks import Event, Status, TimedOut, UsageError, emit, task

PAST = dt.datetime(2001, 2, 3, tzinfo=dt.UTC)
FUTURE = dt.datetime(2101, 2, 3, tzinfo=dt.UTC)


@pytest.fixture(params=["freezegun", "time-machine"])
def freeze(request):
    if request.param == "freezegun":
        return freezegun.freeze_time
    return lambda moment: time_machine.travel(moment, tick=False)


class Booked(Event):
    at: dt.datetime
    day: dt.date


@pytest.mark.parametrize("moment", [PAST, FUTURE], ids=["past", "future"])
def test_a_workflow_runs_while_time_is_frozen(durable, freeze, moment):
    @task
    def stamped(ctx, given):
        stamp = ctx.using(timeout="1m").step("stamp", timezone.now)
        ctx.sleep("until", ctx.now() + dt.timedelta(hours=1))
        return given, stamp, stamp.date(), ctx.wait_for_any("race", b=Booked, timeout="1h")

    with freeze(moment):
        handle = stamped.start(timezone.now())
        durable.advance("90m", replay_each_step=True)
        assert handle.status() == Status.WAITING
        durable.advance("30m")
        frozen = handle.result()

    assert frozen == handle.result() == (moment, moment, moment.date(), TimedOut())
    assert [type(value) for value in handle.result()[:3]] == [dt.datetime, dt.datetime, dt.date]


def test_events_and_filters_take_frozen_times(durable, freeze):
    @task
    def booking(ctx, now):
        return ctx.wait_for_event("booked", Booked.where(at__gte=now, day=now.date())).at

    with freeze(PAST):
        handle = booking.start(timezone.now())
        durable.drain()
        emit(Booked(at=timezone.now(), day=dt.date.today()))
        emit(Booked(at=timezone.now(), day=timezone.now().date()))
        durable.drain()

        assert handle.result() == PAST


@task
def until_tomorrow(ctx):
    ctx.sleep("night", ctx.step("today", timezone.now) + dt.timedelta(days=1))


def test_a_deadline_from_a_clock_frozen_in_the_past_fails_with_the_reason(durable, freeze):
    with freeze(PAST):
        until_tomorrow.start()

        with pytest.raises(AssertionError, match=r"'night' is due at 2001.*durable\.advance"):
            durable.drain()


def test_a_deadline_from_a_clock_frozen_in_the_future_is_explained(durable, freeze):
    with freeze(FUTURE):
        handle = until_tomorrow.start()
        durable.advance("1d")

        with pytest.raises(UsageError, match=r"Python's clock says 2101.*freezegun"):
            handle.result()


def test_a_deadline_that_has_passed_on_both_clocks_is_no_mistake(durable):
    @task
    def overdue(ctx):
        ctx.sleep("night", PAST)

    handle = overdue.start()
    durable.drain()

    assert handle.status() == Status.SUCCEEDED
