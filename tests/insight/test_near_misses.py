import re
from datetime import timedelta

from django.db.models import F

from durable_tasks import Event, emit, emit_many, task
from durable_tasks.models import EmittedEvent
from tests.admin.pages import url_of
from tests.support.cli import shown
from tests.support.engine.sizes import size


class Paid(Event):
    order: int
    amount: int = 100


@task
def waiting(ctx, rounds=1, **lookups):
    for _ in range(rounds):
        ctx.wait_for_any("race", paid=Paid.where(**lookups), timeout="1d")


def misses(handle):
    """For each round, why each near miss missed."""
    rounds = [record["branches"][0] for record in shown(handle)["history"]]
    return [[miss["reason"] for miss in branch["near_misses"]] for branch in rounds]


def test_event_that_beat_a_late_worker(durable):
    handle = waiting.using(delay="5h").start(order=1)
    emit(Paid(order=1))
    durable.advance("3h")
    emit(Paid(order=1)), emit(Paid(order=2))
    durable.advance("2h")

    assert misses(handle) == [["came 2h before the branch began to listen"]]


def test_event_from_long_before_the_execution_is_no_near_miss(durable):
    emit(Paid(order=1))
    durable.advance("2h")
    handle = waiting.start(order=1)
    durable.drain()

    assert misses(handle) == [[]]


def test_event_after_the_deadline(durable):
    handle = waiting.start(order=1)
    durable.advance("26h")
    emit(Paid(order=1))
    durable.drain()

    assert misses(handle) == [["came 2h after the deadline"]]


def test_event_emitted_in_time_and_committed_too_late(durable):
    handle = waiting.start(order=1)
    durable.advance("1d")
    emit(Paid(order=1))
    EmittedEvent.objects.update(emitted_at=F("emitted_at") - timedelta(hours=1))
    durable.drain()

    assert misses(handle) == [["was committed while the branch was not listening"]]


def test_one_failed_condition_is_a_near_miss_and_two_are_not(durable):
    handle = waiting.start(order=1, amount__gte=100)
    durable.drain()
    emit_many([Paid(order=1, amount=99), Paid(order=2, amount=5)])
    durable.drain()

    assert misses(handle) == [["failed one condition: wanted amount >= 100, got amount = 99"]]


def test_events_of_other_executions_rank_last(durable, admin_client):
    handle, *_ = [waiting.start(order=n) for n in range(1, 7)]
    durable.drain()
    emit(Paid(order=2))
    durable.drain()
    assert misses(handle) == [[]]

    emit_many([Paid(order=n) for n in (11, 3, 4, 5)])
    durable.drain()

    got = re.findall("got <code>(.*?)</code>", admin_client.get(url_of(handle)).text)
    assert got == ["order = 11", "order = 5", "order = 4"]


def test_event_that_an_earlier_round_took_is_no_miss_and_won_races_have_none(durable):
    handle = waiting.start(rounds=2, order=1)
    durable.drain()
    emit_many([Paid(order=2), Paid(order=1)])
    durable.drain()

    assert misses(handle) == [[], []]


def test_searches_are_bounded_and_go_to_the_latest_waits(durable):
    most = size("near-miss searches")
    handle = waiting.start(rounds=most + 3, order=1)
    durable.drain()
    for _ in range(most + 3):
        emit(Paid(order=2))
        durable.advance("1d")

    assert [bool(found) for found in misses(handle)] == [False] * 3 + [True] * most
