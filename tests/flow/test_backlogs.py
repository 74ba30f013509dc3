"""Backlogs whose groups are not known when they are inserted."""

from functools import partial

import pytest

from durable_tasks import Debounce, Limit, Rate, Status, emit_many, task
from tests.flow.helpers import ParcelSent, executions, ids, parked
from tests.support.engine.by_hand import claim, dispatch_all, group_backlog, run, wake_sleepers
from tests.support.engine.registries import forget_tasks
from tests.support.meetings import meetings

pytestmark = pytest.mark.django_db


def by_parcel(event):
    return event.parcel


def define(**options):
    @task(name="track", on=ParcelSent, **options)
    def track(ctx, event):
        if event.express:
            ctx.sleep("nap", "1m")

    return track


def trigger(*parcels, express=False):
    emit_many([ParcelSent(parcel=parcel, express=express) for parcel in parcels])
    dispatch_all()


@pytest.mark.parametrize(
    "rule", [{"concurrency": Limit(1, key=by_parcel)}, {"rate": Rate(1, "1h", key=by_parcel)}]
)
def test_a_triggered_backlog_of_one_tenant_leaves_the_queue_in_one_go(durable, rule):
    define(**rule)
    durable.drain()
    trigger(*[1] * 30, 2)

    assert ids(claim(2)) == [executions().first().id, executions().last().id]
    assert parked().count() == 29


def test_a_debounced_backlog_is_grouped_by_its_last_arguments(durable):
    track = define(concurrency=Limit(1, key=by_parcel))
    for key, parcel in [*((str(key), 1) for key in range(10)), ("9", 2)]:
        last = track.using(debounce=Debounce(key, "1m")).start(ParcelSent(parcel=parcel))
    wake_sleepers("2m")

    assert ids(claim(2)) == [executions().first().id, last.id]


def test_a_burst_that_goes_on_is_left_alone(durable):
    track = define(concurrency=Limit(1, key=by_parcel)).using(debounce=Debounce("key", "10m"))
    track.start(ParcelSent(parcel=1))
    wake_sleepers("6m")
    track.start(ParcelSent(parcel=2))
    wake_sleepers("6m")
    group_backlog()

    assert executions().get().limit_group is None
    assert not track.start(ParcelSent(parcel=3)).created


def test_groups_with_room_lose_neither_their_slots_nor_their_order(durable):
    define(concurrency=Limit(2, key=by_parcel))
    durable.drain()
    trigger(1, 1, 1, 2, 3, 2, 2)
    group_backlog()

    everyone = ids(executions())
    assert ids(claim()) == everyone[:2] + everyone[3:6]


def test_all_of_a_grouped_backlog_runs_in_the_end(durable):
    define(concurrency=Limit(1, key=by_parcel), rate=Rate(2, "1h"))
    durable.drain()
    trigger(1, 1, 1, 2, 2)
    group_backlog()

    durable.advance("90m")
    assert executions(status=Status.SUCCEEDED).count() == 4
    durable.advance("1h")
    assert executions(status=Status.SUCCEEDED).count() == 5


def test_a_new_rate_does_not_hold_back_what_has_started(durable):
    define()
    durable.drain()
    trigger(1, 1, 1, express=True)
    durable.drain()
    forget_tasks()
    define(rate=Rate(1, "1d"))
    wake_sleepers("2m")
    group_backlog()

    assert len(claim()) == 3


def test_one_go_is_bounded(durable, shrink):
    shrink("grouping batch", 3)
    define(concurrency=Limit(1))
    durable.drain()
    trigger(*range(5))
    group_backlog()

    assert executions(limit_group__isnull=False).count() == 3


@pytest.mark.django_db(transaction=True)
def test_grouping_that_meets_an_end_leaves_nobody_behind_an_empty_group(durable, connect):
    define(concurrency=Limit(1, key=by_parcel))
    durable.drain()
    for parcel, meet in enumerate(meetings(connect)):
        trigger(parcel, parcel)
        (running,) = claim(1)
        meet(group_backlog, partial(run, running))
        assert not parked()
        claim()
