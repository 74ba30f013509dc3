"""Starts with a `dedupe_key`."""

import pytest
from django.db import connection

from durable_tasks import PermanentError, UsageError, task
from durable_tasks.models import Execution
from tests.support.engine.by_hand import prune_executions
from tests.support.waiting import count_blocked, until, until_blocked


@task
def report(ctx, outcome="succeed"):
    if outcome == "fail":
        raise PermanentError
    if outcome == "wait":
        ctx.sleep("nap", "1h")
    return outcome


once = report.using(dedupe_key="daily")
one_at_a_time = report.using(dedupe_key="daily", dedupe_while="live")


def test_a_second_start_returns_the_first_s_handle_and_starts_nothing(durable):
    first, second = once.start("first"), once.start("second")
    durable.drain()

    assert (first.created, second.created) == (True, False)
    assert second == first
    assert second.result() == "first"
    assert Execution.objects.count() == 1


def test_a_key_belongs_to_one_task(db):
    @task
    def other(ctx):
        pass

    once.start()

    assert other.using(dedupe_key="daily").start().created
    assert report.using(dedupe_key="weekly").start().created
    assert report.start().created


@pytest.mark.parametrize("outcome", ["succeed", "fail", "wait"])
def test_a_key_is_held_for_as_long_as_its_execution_is_kept(durable, outcome):
    first = once.start(outcome)
    durable.drain()
    assert once.start() == first

    Execution.objects.all().delete()
    assert once.start().created


def test_a_live_key_is_held_while_pending_and_while_waiting(durable):
    first = one_at_a_time.start("wait")
    assert one_at_a_time.start() == first

    durable.drain()
    assert one_at_a_time.start() == first


@pytest.mark.parametrize("outcome", ["succeed", "fail", "wait"])
def test_a_live_key_is_free_again_after_any_end(durable, outcome):
    first = one_at_a_time.start(outcome)
    durable.drain()
    if outcome == "wait":
        first.cancel(force=True)

    second, third = one_at_a_time.start(), one_at_a_time.start()

    assert second.created
    assert first != second == third


def test_a_retried_execution_holds_its_live_key_again(durable):
    first = one_at_a_time.start("fail")
    durable.drain()
    first.retry()

    assert one_at_a_time.start() == first


def test_start_many_refuses_a_key(db):
    with pytest.raises(UsageError, match=r"dedupe_key.*one by one"):
        once.start_many([()])

    assert not Execution.objects.exists()


@pytest.mark.parametrize("deduped", [once, one_at_a_time], ids=["kept", "live"])
@pytest.mark.parametrize("committed", [True, False])
def test_a_start_waits_for_an_uncommitted_one_with_its_key(connect, deduped, committed):
    holder, rival = connect(), connect()
    holder.begin()
    first = holder.call(deduped.start)
    rival.begin()
    starting = rival.submit(deduped.start)
    until_blocked()

    holder.commit() if committed else holder.roll_back()
    second = starting.result(60)
    rival.commit()

    assert (second == first, second.created) == (committed, not committed)
    assert Execution.objects.get().id == second.id


def test_two_starts_that_both_find_a_live_key_free_make_one_execution(connect):
    one_at_a_time.start().cancel()
    rival, overtaking = connect(), []

    def overtake_the_insert(execute, sql, *rest):
        if "INSERT" in sql and not overtaking:
            overtaking.append(rival.call(one_at_a_time.start))
        return execute(sql, *rest)

    with connection.execute_wrapper(overtake_the_insert):
        overtaken = one_at_a_time.start()

    assert (overtaken, overtaken.created) == (overtaking[0], False)
    assert Execution.objects.count() == 2


def test_an_uncommitted_start_does_not_hold_up_another_key(connect):
    holder, other = connect(), connect()
    holder.begin()
    holder.call(once.start)

    assert other.call(report.using(dedupe_key="weekly").start).created


def test_a_live_key_has_one_holder_even_if_its_last_one_is_pruned_meanwhile(connect):
    one_at_a_time.start().cancel()
    holder, rival = connect(), connect()
    holder.begin()
    first = holder.call(one_at_a_time.start)
    list(prune_executions("0s"))

    starting = rival.submit(one_at_a_time.start)
    until(lambda: starting.done() or count_blocked())
    holder.commit()

    assert starting.result(60) == first
