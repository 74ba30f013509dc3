from datetime import timedelta

import pytest
from django.utils import timezone

from durable_tasks import Event, Retry, Status, TimedOut, Winner, emit, task
from durable_tasks.exceptions import InvalidValue
from durable_tasks.models import Execution
from durable_tasks.testing import Durable
from tests.support.notes import note, notes


class Approved(Event):
    pass


@task
def approval(ctx):
    return ctx.wait_for_any("decision", approved=Approved, timeout="24h")


def test_advance_drains_first_and_goes_exactly_as_far_as_asked(durable):
    handle = approval.start()

    durable.advance("23h")
    assert handle.status() == Status.WAITING
    durable.advance("1h")
    assert handle.result() == TimedOut()


def test_an_event_emitted_before_advance_beats_the_timeout(durable):
    handle = approval.start()
    durable.drain()
    emit(Approved())
    durable.advance("2d")

    assert handle.result() == Winner("approved", Approved())


def test_timers_fire_in_order_and_each_at_its_own_time(durable):
    @task
    def sleeper(ctx, hours):
        ctx.sleep("nap", timedelta(hours=hours))
        ctx.step("wake", note, str(hours))
        return (ctx.now() - ctx.created_at) // timedelta(hours=1)

    handles = sleeper.start_many([(3,), (1,), (2,)])
    durable.advance("1w")

    assert notes() == ["1", "2", "3"]
    assert [handle.result() for handle in handles] == [3, 1, 2]


def test_timers_that_are_set_on_the_way_fire_too(durable):
    @task
    def reminders(ctx):
        while True:
            ctx.sleep("pause", "4h")
            ctx.step("remind", note, "reminder")

    reminders.start()
    durable.advance("24h")

    assert len(notes()) == 6


def test_advance_passes_delays_and_backoffs(durable):
    @task(retry=Retry(delay="1h", jitter=0))
    def flaky(ctx):
        return ctx.step("call", int)

    call = durable.stub_step("call", side_effect=[OSError, 5])
    handle = flaky.using(delay="1h").start()

    durable.advance("90m")
    assert call.call_count == 1
    durable.advance("30m")
    assert handle.result() == 5


def test_a_loop_on_a_short_sleep_fails_with_a_message(durable):
    @task
    def poller(ctx):
        while True:
            ctx.sleep("pause", "1m")

    durable.limits.timers = 5
    poller.start()

    with pytest.raises(AssertionError, match="looping on a short sleep"):
        durable.advance("1d")


def test_the_clock_does_not_go_back(durable):
    with pytest.raises(InvalidValue):
        durable.advance(-1)


def test_the_clock_is_put_right_when_the_test_ends(db):
    with Durable() as durable:
        durable.advance("30d")
    approval.start()

    assert Execution.objects.get().created_at < timezone.now() + timedelta(days=1)
