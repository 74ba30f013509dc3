from functools import partial

import pytest
from django.db import transaction

from durable_tasks import Debounce, Limit, Status, task
from durable_tasks.exceptions import InvalidValue
from tests.flow.helpers import executions, ids
from tests.support.engine.by_hand import (
    claim,
    pass_time,
    prune_executions,
    run,
    run_now,
    set_clock,
    wake_sleepers,
)
from tests.support.meetings import meetings
from tests.support.sql import query
from tests.support.waiting import count_blocked, until, until_blocked

pytestmark = pytest.mark.django_db


@task
def index(ctx, version):
    return version


def start(version, key="doc", max_wait=None):
    return index.using(debounce=Debounce(key, "10m", max_wait)).start(version)


def test_a_burst_runs_once_with_its_last_arguments_when_it_pauses(durable):
    handles = []
    for version in range(3):
        handles.append(start(version))
        durable.advance("7m")
    assert handles[0].status() == Status.PENDING
    durable.advance("4m")

    assert [handle.created for handle in handles] == [True, False, False]
    assert [handle.result() for handle in handles] == [2, 2, 2]
    assert executions().count() == 1


def test_each_key_has_its_own_burst(durable):
    a, b = start(1, "a"), start(2, "b")
    durable.advance("11m")
    assert (a.result(), b.result()) == (1, 2)


def test_max_wait_fires_although_the_starts_never_pause(durable):
    handles = []
    for version in range(6):
        handles.append(start(version, max_wait="20m"))
        durable.advance("7m")

    assert [handle.result() for handle in handles] == [2, 2, 2, 5, 5, 5]


def test_a_start_after_the_burst_is_due_begins_another(durable):
    first = start(1)
    pass_time("11m")
    second = start(2)
    durable.advance("11m")
    assert (first.result(), second.result()) == (1, 2)


def test_a_start_does_not_join_a_cancelled_burst(durable):
    start(1).cancel()
    second = start(2)
    durable.advance("11m")
    assert second.result() == 2


def test_a_rolled_back_start_leaves_the_burst_as_it_was(durable):
    first = start(1)
    with transaction.atomic():
        start(2)
        transaction.set_rollback(True)
    durable.advance("11m")
    assert first.result() == 1


def test_running_it_now_ends_the_burst(durable):
    handle = start(1)
    start(2)
    run_now(handle)
    durable.drain()
    assert handle.result() == 2


def test_a_limits_key_comes_from_the_last_arguments(durable):
    @task(concurrency=Limit(1, key=lambda tenant: tenant))
    def sync(ctx, tenant):
        pass

    sync.start("busy")
    claim()
    for tenant in ("free", "busy"):
        sync.using(debounce=Debounce("sync", "10m")).start(tenant)
    wake_sleepers("11m")
    assert claim() == []


@pytest.mark.django_db(transaction=True)
def test_a_start_that_lands_just_as_the_burst_is_claimed_still_runs(durable, connect):
    def fall_due_and_run():
        wake_sleepers("11m")
        run(*claim())

    for number, meet in enumerate(meetings(connect)):
        start("old", key := f"doc {number}")
        late = []
        meet(lambda: late.append(start("new", key)), fall_due_and_run)  # noqa: B023
        durable.advance("11m")
        assert late[0].result() == "new"


@pytest.mark.django_db(transaction=True)
def test_an_open_transaction_holds_back_only_its_own_burst(durable, connect):
    held, other = start(1), start(1, "other")
    caller, worker = connect(), connect()
    worker.call(query, "SET lock_timeout = '5s'")
    caller.begin()
    caller.call(start, 2)
    wake_sleepers("11m")

    assert ids(worker.call(claim)) == [other.id]
    caller.commit()
    durable.advance("1m")
    assert held.result() == 2


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("commits", [True, False])
def test_two_first_starts_make_one_burst(durable, connect, commits):
    first, second = connect(), connect()
    first.begin()
    first.call(start, 1)
    waiting = second.submit(partial(start, 2))
    until_blocked()
    first.commit() if commits else first.roll_back()
    handle = waiting.result(60)
    durable.advance("11m")

    assert (handle.result(), handle.created, executions().count()) == (2, not commits, 1)


def run_the_old_burst():
    wake_sleepers("0s")
    run(*claim())


def prune_the_old_burst():
    list(prune_executions("1m"))


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("between", [run_the_old_burst, prune_the_old_burst])
def test_two_starts_share_a_burst_whatever_becomes_of_the_one_before(durable, connect, between):
    old = start(1)
    if between is prune_the_old_burst:
        old.cancel()
    pass_time("11m")
    first, second = connect(), connect()
    first.begin()
    handle = first.call(start, 2)
    between()
    waiting = second.submit(start, 3)
    until(lambda: waiting.done() or count_blocked())
    first.commit()

    assert waiting.result(60).id == handle.id
    durable.advance("11m")
    assert handle.result() == 3


@pytest.mark.django_db(transaction=True)
def test_a_start_that_meets_the_pruner_shares_its_burst_with_the_next(durable, connect):
    for number, meet in enumerate(meetings(connect)):
        start(1, key := f"doc {number}").cancel()
        pass_time("2m")
        meet(partial(start, 2, key), prune_the_old_burst)
        assert not start(3, key).created


def test_a_start_whose_clock_reading_is_stale_does_not_join_a_burst_that_has_run(durable):
    first = start(1)
    durable.advance("11m")
    set_clock()
    executions().update(status=Status.PENDING, finished_at=None)

    assert start(2).id != first.id


@pytest.mark.parametrize(
    "make",
    [
        lambda: Debounce("doc", "0s"),
        lambda: Debounce("doc", "2m", max_wait="1m"),
        lambda: index.using(debounce=Debounce("doc", "1m"), delay="1m").start(1),
        lambda: index.using(debounce=Debounce("doc", "1m"), dedupe_key="k").start(1),
    ],
)
def test_a_debounce_that_makes_no_sense_is_refused(make):
    with pytest.raises(InvalidValue):
        make()
