from datetime import timedelta
from functools import partial

import pytest

from durable_tasks import Limit, Rate, Retry, Status, emit_many, task
from durable_tasks.exceptions import InvalidArguments, InvalidValue
from tests.flow.helpers import ParcelSent, executions, ids, parked
from tests.support.engine.by_hand import (
    claim,
    claimer,
    dispatch_all,
    pass_time,
    run,
    sweep_limits,
    wake_sleepers,
)
from tests.support.engine.registries import forget_tasks
from tests.support.meetings import meetings
from tests.support.sql import query

pytestmark = pytest.mark.django_db


def by_tenant(tenant, nap):
    return tenant


def define(**options):
    @task(name="work", **options)
    def work(ctx, tenant="a", nap=None):
        if nap:
            ctx.sleep("nap", nap)

    return work


def succeeded():
    return executions(status=Status.SUCCEEDED).count()


def test_each_key_has_its_own_limit_however_the_argument_is_passed():
    work = define(concurrency=Limit(2, key=by_tenant))
    a = [work.start(), work.start("a"), work.start(tenant="a")]
    b = [work.start("b") for _ in range(3)]

    assert ids(claim()) == ids(a[:2] + b[:2])
    assert claim() == []


def test_an_end_lets_in_the_most_urgent_and_then_the_oldest():
    work = define(concurrency=Limit(1))
    work.start()
    (running,) = claim()
    waiting = [work.start(), work.start(), work.using(priority=5).start()]
    assert claim() == []

    for expected in (waiting[2], waiting[0], waiting[1]):
        run(running)
        (running,) = claim()
        assert running.execution_id == expected.id


def test_newcomers_do_not_overtake_one_that_is_held_back():
    work = define(concurrency=Limit(1))
    _, held_back = work.start(), work.start()
    (running,) = claim()
    work.start()
    run(running)

    assert ids(claim()) == [held_back.id]


def test_sweeping_lets_in_no_more_than_there_is_room_for():
    work = define(concurrency=Limit(2))
    for handle in work.start_many([()] * 9)[:2]:
        handle.cancel()

    assert [sweep_limits(), sweep_limits()] == [True, False]
    assert parked().count() == 5


def test_a_waiting_execution_holds_no_slot_and_needs_one_to_go_on(durable):
    work = define(concurrency=Limit(1))
    sleeper, other = work.start(nap="1h"), work.start()
    run(*claim())
    (running,) = claim()
    assert running.execution_id == other.id

    wake_sleepers("61m")
    assert claim() == []
    run(running)
    assert ids(claim()) == [sleeper.id]


def test_a_pause_before_a_retry_holds_no_slot():
    @task(concurrency=Limit(1), retry=Retry(attempts=2))
    def divide(ctx, by):
        return ctx.step("divide", lambda: 1 / by)

    _, other = divide.start(0), divide.start(1)
    run(*claim())
    assert ids(claim()) == [other.id]


def test_a_task_can_wait_for_children_under_its_own_limit(durable):
    @task(concurrency=Limit(1))
    def tree(ctx, depth):
        return sum(ctx.map("children", tree, [depth - 1] * 2)) if depth else 1

    handle = tree.start(2)
    durable.drain()
    assert handle.result() == 4


def test_a_forced_cancel_leaks_no_slot(durable):
    work = define(concurrency=Limit(1))
    first, second = work.start(), work.start()
    claim()
    first.cancel(force=True)
    durable.drain()
    assert second.status() == Status.SUCCEEDED


def test_triggered_executions_are_limited_by_their_event(durable):
    @task(on=ParcelSent, concurrency=Limit(1, key=lambda event: event.parcel))
    def track(ctx, event):
        pass

    durable.drain()
    emit_many([ParcelSent(parcel=number) for number in (1, 1, 2)])
    dispatch_all()

    assert len(claim()) == 2
    assert parked().get().parked_behind.endswith(" 1")


def test_executions_whose_key_fails_at_the_claim_share_a_group():
    define().start_many([("a",), ("b",)])
    forget_tasks()
    define(concurrency=Limit(1, key=lambda tenant, nap: 1 / 0))
    assert len(claim()) == 1


@pytest.mark.parametrize("key", [lambda ctx, tenant, nap: tenant, lambda tenant: tenant])
def test_a_key_that_cannot_take_the_arguments_is_refused_with_one_that_can(key):
    for rule in ({"concurrency": Limit(1, key=key)}, {"rate": Rate(1, "1m", key=key)}):
        with pytest.raises(InvalidArguments, match="like key=lambda tenant, nap:"):
            define(**rule)


def test_a_key_may_be_a_builtin_or_take_keywords():
    @task(concurrency=Limit(1, key=str))
    def one(ctx, tenant):
        pass

    @task(concurrency=Limit(1, key=lambda tenant, **rest: tenant))
    def other(ctx, tenant, *, full=False):
        pass

    one.start("a"), other.start("a")
    assert len(claim()) == 2


def test_long_and_unstorable_keys_stay_apart():
    work = define(concurrency=Limit(1, key=by_tenant))
    work.start_many([("x" * 9000 + end,) for end in "aab"] + [("\0",)])
    assert len(claim()) == 3


@pytest.mark.parametrize("rule", [{"concurrency": Limit(1)}, {"rate": Rate(1, "1d")}])
def test_a_limit_that_left_the_code_holds_nothing_back(rule):
    define(**rule).start_many([()] * 4)
    assert len(claim()) == 1
    forget_tasks()
    define()

    sweep_limits()
    assert len(claim()) == 3


def test_a_backlog_of_one_tenant_leaves_the_queue_in_one_claim():
    work = define(concurrency=Limit(1, key=by_tenant))
    for _ in range(30):
        work.start("big")
    small = work.start("small")

    assert len(claim(2)) == 1
    assert ids(claim(1)) == [small.id]


def test_another_tenant_is_claimed_at_once_beside_100_000_held_back():
    work = define(concurrency=Limit(1, key=by_tenant))
    work.start_many([("big",)] * 2)
    query(
        """
        INSERT INTO durable_tasks_execution (id, task_name, queue, arguments, created_at,
            created_xid, ready_at, limit_group, parked_behind)
        SELECT lpad(to_hex(number), 32, '0')::uuid, task_name, queue, arguments, created_at,
            created_xid, ready_at, limit_group, parked_behind
        FROM durable_tasks_execution, generate_series(1, 99999) number
        WHERE parked_behind IS NOT NULL
        """
    )
    small = work.start("small")

    assert ids(claim(2))[1] == small.id
    assert parked().count() == 100_000


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("rule", [Limit, partial(Rate, per="1h")], ids=["limit", "rate"])
def test_two_claims_never_share_the_last_slot_wherever_they_meet(connect, rule):
    made = rule(1, key=by_tenant)
    work = define(**{"concurrency" if rule is Limit else "rate": made})
    claim_one = claimer()
    for tenant, meet in enumerate(meetings(connect), 1):
        work.start(tenant), work.start(tenant)
        meet(claim_one, claim_one)
        assert executions(status=Status.RUNNING).count() == tenant


@pytest.mark.django_db(transaction=True)
def test_a_claim_that_meets_an_end_is_not_left_behind_an_empty_group(connect):
    work = define(concurrency=Limit(1, key=by_tenant))
    for tenant, meet in enumerate(meetings(connect)):
        work.start(tenant)
        (running,) = claim()
        work.start(tenant)
        meet(claim, partial(run, running))
        assert not parked()
        claim()


@pytest.mark.django_db(transaction=True)
def test_an_open_transaction_that_started_some_takes_no_slot(connect):
    work = define(concurrency=Limit(1), rate=Rate(1, "1h"))
    caller = connect()
    caller.begin()
    caller.call(work.start_many, [()] * 3)
    mine = work.start()

    assert ids(claim()) == [mine.id]
    caller.commit()


@pytest.mark.parametrize("in_bulk", [True, False])
def test_no_window_holds_more_starts_than_the_rate(durable, in_bulk):
    work = define(rate=Rate(2, "1h"))
    work.start()
    durable.advance("40m")
    work.start_many([()] * 5) if in_bulk else [work.start() for _ in range(5)]

    counts = []
    for _ in range(5):
        durable.advance("27m")
        counts.append(succeeded())

    assert counts == [3, 3, 5, 5, 6]
    starts = sorted(executions().values_list("started_at", flat=True))
    assert all(b - a >= timedelta(hours=1) for a, b in zip(starts, starts[2:], strict=False))


def test_each_key_has_its_own_rate(durable):
    define(rate=Rate(1, "1h", key=by_tenant)).start_many([("a",), ("a",), ("b",)])
    durable.drain()
    assert succeeded() == 2


def test_going_on_after_a_wait_is_no_start(durable):
    handle = define(rate=Rate(1, "1d")).start(nap="1m")
    durable.advance("2m")
    assert handle.status() == Status.SUCCEEDED


def test_a_start_still_counts_while_it_is_held_back_by_a_limit(durable):
    work = define(concurrency=Limit(1, key=by_tenant), rate=Rate(2, "1h"))
    work.start("a", nap="1m")
    run(*claim())
    work.start("a")
    assert len(claim()) == 1
    wake_sleepers("2m")
    assert claim() == []

    work.start("b")
    assert claim() == []


def test_a_limit_and_a_rate_together_let_everything_through_in_the_end(durable):
    define(concurrency=Limit(1), rate=Rate(2, "1h")).start_many([("a", "1m")] * 5)
    durable.advance("90m")
    assert succeeded() == 4
    durable.advance("1h")
    assert succeeded() == 5


def test_cancelling_the_next_in_line_does_not_strand_the_rest(durable):
    _, second, third = define(rate=Rate(1, "1h")).start_many([()] * 3)
    durable.drain()
    second.cancel()
    durable.advance("61m")
    assert third.status() == Status.SUCCEEDED


def test_a_deadline_ends_one_that_is_held_back(durable):
    _, late = define(rate=Rate(1, "1d"), deadline="1h").start_many([()] * 2)
    durable.drain()
    pass_time("2d")
    durable.drain()
    assert late.status() == Status.CANCELLED


@pytest.mark.parametrize(
    "make",
    [
        lambda: Limit(0),
        lambda: Limit(True),
        lambda: Limit(1, key="tenant"),
        lambda: Rate(1, "0s"),
        lambda: define(concurrency=5),
        lambda: define(rate="5/m"),
        lambda: define(deadline="0s"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(make):
    with pytest.raises(InvalidValue):
        make()
