"""Tasks that the fault tests share. A test module that imports them gives them to its workers."""

from datetime import timedelta

from django.utils import timezone

from durable_tasks import Event, Retry, current_step, emit, task
from durable_tasks.models import Subscription
from tests.faults.helpers import ONE_ATTEMPT, pass_gate
from tests.support.notes import note, notes


class Ping(Event):
    number: int = 0


class Pong(Event):
    number: int = 0


@task(retry=ONE_ATTEMPT)
def double(ctx, number):
    return number * 2


@task(retry=ONE_ATTEMPT)
def await_ping(ctx):
    return ctx.wait_for_event("ping", Ping).number


@task(retry=ONE_ATTEMPT)
def gated(ctx, folder):
    """Returns the process whose pass through the gate was stored."""
    ctx.step("before", note, "before")
    pid = ctx.step("gate", pass_gate, folder)
    ctx.step("after", note, "after")
    return pid


def pay_at_the_second_attempt(number):
    note(f"paid {number}")
    if current_step().attempt == 1:
        raise ConnectionError("declined")


@task(retry=ONE_ATTEMPT)
def tour(ctx, number):
    """Makes every kind of transaction that a worker has."""
    began = ctx.now()
    ping = ctx.subscribe("ping", Ping.where(number=number))
    ctx.step("emit", emit, Ping(number=number))
    winner = ctx.wait_for_any("race", ping=ping, pong=Pong.where(number=-1), timeout="1h")
    ctx.emit("pong", Pong(number=number))
    ctx.wait_for_event("look-back", Pong.where(number=number).since(ctx.created_at))
    paying = ctx.using(atomic=True, retry=Retry(attempts=2, delay=0))
    paying.step("pay", pay_at_the_second_attempt, number)
    ctx.sleep("sleep", began + timedelta(milliseconds=100))
    ctx.step("start", lambda: double.start(number).id)
    return began, winner.key, ctx.map("map", double, [number, 1], concurrency=1)


def assert_tours_succeed(count=10):
    handles = [tour.start(number) for number in range(count)]
    for number, handle in enumerate(handles):
        began, winner, doubled = handle.result(60)
        assert (winner, doubled) == ("ping", [number * 2, 2])
        # A time read in the wrong zone is off by hours.
        assert abs(timezone.now() - began) < timedelta(minutes=20)
    assert sorted(notes()) == sorted(f"paid {number}" for number in range(count))
    assert not Subscription.objects.exists()
