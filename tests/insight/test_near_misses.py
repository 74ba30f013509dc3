from datetime import timedelta

from django.db.models import F

from durable_tasks import Event, emit, emit_many, task
from durable_tasks.events.mismatches import Mismatch
from durable_tasks.insight.execution import history, near_misses
from durable_tasks.models import EmittedEvent, Execution, Step


class Paid(Event):
    order: int
    amount: int = 100


@task
def waiting(ctx, rounds=1, **lookups):
    for _ in range(rounds):
        ctx.wait_for_any("race", paid=Paid.where(**lookups), timeout="1d")


def searches(handle):
    entries = history.read(list(Step.objects.filter(execution=handle.id).order_by("id")))
    return list(near_misses.find(Execution.objects.get(id=handle.id), entries).values())


def test_event_that_beat_a_late_worker(durable):
    handle = waiting.using(delay="5h").start(order=1)
    emit(Paid(order=1))
    durable.advance("3h")
    emit(Paid(order=1)), emit(Paid(order=2))
    durable.advance("2h")

    (search,) = searches(handle)

    assert [miss.timing for miss in search.misses] == ["came 2h before the branch began to listen"]


def test_event_from_long_before_the_execution_is_no_near_miss(durable):
    emit(Paid(order=1))
    durable.advance("2h")
    handle = waiting.start(order=1)
    durable.drain()

    assert searches(handle)[0].misses == []


def test_event_after_the_deadline(durable):
    handle = waiting.start(order=1)
    durable.advance("26h")
    emit(Paid(order=1))
    durable.drain()

    assert [miss.timing for miss in searches(handle)[0].misses] == ["came 2h after the deadline"]


def test_event_emitted_in_time_and_committed_too_late(durable):
    handle = waiting.start(order=1)
    durable.advance("1d")
    emit(Paid(order=1))
    EmittedEvent.objects.update(emitted_at=F("emitted_at") - timedelta(hours=1))
    durable.drain()

    assert (
        searches(handle)[0].misses[0].timing == "was committed while the branch was not listening"
    )


def test_one_failed_condition_is_a_near_miss_and_two_are_not(durable):
    handle = waiting.start(order=1, amount__gte=100)
    durable.drain()
    emit_many([Paid(order=1, amount=99), Paid(order=2, amount=5)])
    durable.drain()

    (search,) = searches(handle)

    assert [miss.mismatch for miss in search.misses] == [Mismatch("amount >= 100", "amount = 99")]
    assert search.is_telling


def test_events_of_other_executions_rank_last(durable):
    handle, *_ = [waiting.start(order=n) for n in range(1, 7)]
    durable.drain()
    emit(Paid(order=2))
    durable.drain()
    assert not searches(handle)[0].is_telling

    emit_many([Paid(order=n) for n in (11, 3, 4, 5)])
    durable.drain()

    got = [miss.mismatch.got for miss in searches(handle)[0].misses]
    assert got == ["order = 11", "order = 5", "order = 4"]


def test_event_that_an_earlier_round_took_is_no_miss_and_won_races_have_none(durable):
    handle = waiting.start(rounds=2, order=1)
    durable.drain()
    emit(Paid(order=1))
    durable.drain()

    assert [search.misses for search in searches(handle)] == [[]]


def test_searches_are_bounded_and_go_to_the_latest_waits(durable):
    handle = waiting.start(rounds=near_misses.MAX_SEARCHES + 3, order=1)
    durable.advance(timedelta(days=near_misses.MAX_SEARCHES + 2, hours=1))
    emit(Paid(order=2))
    durable.drain()

    latest, *others = searches(handle)

    assert (len(latest.misses), len(others)) == (1, near_misses.MAX_SEARCHES - 1)
