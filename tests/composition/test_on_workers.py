"""What only real worker processes can show."""

import asyncio
import threading

import pytest
from django.db import connection, transaction

from durable_tasks import (
    Cancelled,
    Event,
    Retry,
    Status,
    StepFailed,
    StepTimeout,
    current_step,
    emit_many,
    task,
)
from durable_tasks.models import Execution, Subscription
from durable_tasks.states import LIVE
from tests.app.models import Note
from tests.support.notes import gate, note, notes, until_noted
from tests.support.waiting import until, until_blocked, until_status


def fetch(sql):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_clear_snapshot()")
        cursor.execute(sql)
        return cursor.fetchone()[0]


def stop(*workers):
    for worker in workers:
        worker.terminate()
    for worker in workers:
        assert worker.wait(60) == 0, worker.log


@task
def same(ctx, item):
    return item


@task
def nested(ctx, depth):
    return ctx.invoke("child", nested, depth - 1) + 1 if depth else 0


def test_children_run_while_more_parents_wait_than_there_are_threads(start_worker):
    handles = nested.start_many([(3,)] * 20)
    start_worker("--concurrency", "1")

    assert [handle.result(60) for handle in handles] == [3] * 20


def work_on(number):
    note(f"begin {number}")
    if number < 3:
        gate("first three")
    note(f"end {number}")


@task
def item(ctx, number):
    ctx.step("work", work_on, number)
    return number


@task
def limited(ctx):
    return ctx.map("all", item, range(30), concurrency=3)


def test_a_map_s_limit_holds_across_workers(start_worker):
    start_worker(), start_worker()
    handle = limited.start()
    until_noted("at first three", 3)
    # It is behind any child that is ready, so by its end a fourth would have been claimed.
    same.start(0).result(60)
    assert handle.child_counts() == {Status.RUNNING: 3, Status.PENDING: 27}
    note("open first three")

    assert handle.result(60) == list(range(30))
    running = 0
    for text in notes():
        running += text.startswith("begin") - text.startswith("end")
        assert running <= 3


class Finish(Event):
    number: int


@task
def ending_child(ctx, number):
    ctx.wait_for_event("finish", Finish.where(number=number))


@task
def cancelled_parent(ctx, number):
    ctx.invoke("child", ending_child, number)
    ctx.sleep("until cancelled", "1d")


def test_a_thousand_parents_are_cancelled_while_their_child_ends(start_worker):
    deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
    before = fetch(deadlocks)
    # A connection that an earlier test left open is not waited for.
    began = fetch("SELECT clock_timestamp()::text")
    workers = start_worker(), start_worker()
    for worker in workers:
        worker.until_registered()
    parents = cancelled_parent.start_many([(number,) for number in range(1000)])
    until(lambda: Execution.objects.filter(status=Status.WAITING).count() == 2000)

    for first in range(0, 1000, 20):
        emit_many(Finish(number=number) for number in range(first, first + 20))
        for number in range(first, first + 20):
            assert parents[number].cancel(force=number % 2 == 0)
    until(lambda: not Execution.objects.filter(status__in=LIVE).exists())
    stop(*workers)
    # A backend's counts are sure to be in only once it has gone.
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    theirs = f"{others} AND backend_type = 'client backend' AND backend_start > '{began}'"
    until(lambda: not fetch(theirs))

    assert fetch(deadlocks) == before
    assert Execution.objects.filter(parent=None, status=Status.CANCELLED).count() == 1000
    assert not Execution.objects.filter(status=Status.FAILED).exists()
    assert not Subscription.objects.exists()


@task
def joining_parent(ctx):
    return ctx.invoke("child", same.using(dedupe_key="shared"), "the parent's")


@pytest.mark.parametrize(
    ("end", "winner"), [("commit", "the view's"), ("roll_back", "the parent's")]
)
def test_a_child_that_waits_for_its_dedupe_key_stalls_no_one(start_worker, connect, end, winner):
    view = connect()
    view.begin()
    view.call(same.using(dedupe_key="shared").start, "the view's")
    parent = joining_parent.start()
    start_worker()
    until_blocked()

    assert nested.start(1).result(60) == 1
    getattr(view, end)()
    assert parent.result(60) == winner


@task
def saga(ctx):
    try:
        ctx.step("book", gate, "booking")
        ctx.step("pay", note, "paid")
    except Cancelled:
        ctx.step("undo", note, "undone")


@pytest.mark.parametrize(("force", "after"), [(False, ["undone"]), (True, [])])
def test_a_cancel_during_a_step_lets_no_further_step_begin(start_worker, force, after):
    handle = saga.start()
    worker = start_worker("--burst")
    until_noted("at booking")
    assert handle.cancel(force=force)
    note("open booking")
    assert worker.wait(60) == 0

    assert handle.status() == Status.CANCELLED
    assert notes() == ["at booking", "open booking", *after]


def pay():
    """Notes cannot tell where an atomic step is, so it reports that."""
    note("paid")
    current_step().report(paying=True)
    until_noted("open the bank")


@task(retry=Retry(attempts=1))
def payment(ctx):
    ctx.using(atomic=True).step("pay", pay)


def test_an_atomic_step_that_is_killed_halfway_happens_once(start_worker):
    handle = payment.start()
    doomed = start_worker(LEASE="1s")
    until(handle.progress)
    doomed.destroy()
    note("open the bank")
    heir = start_worker(LEASE="1s")
    handle.result(60)

    assert [paid.pid for paid in Note.objects.filter(text="paid")] == [heir.pid]


def test_an_atomic_step_that_is_force_cancelled_halfway_never_happens(start_worker):
    handle = payment.start()
    worker = start_worker()
    until(handle.progress)
    assert handle.cancel(force=True)
    note("open the bank")
    stop(worker)

    assert notes() == ["open the bank"]
    assert handle.status() == Status.CANCELLED


def test_an_atomic_step_s_writes_do_not_show_before_its_record(start_worker, connect):
    handle = payment.start()
    start_worker()
    until(handle.progress)
    other = connect()
    other.begin()
    other.call(lambda: Execution.objects.select_for_update().get(id=handle.id))
    note("open the bank")
    until_blocked()
    assert "paid" not in notes()
    other.commit()
    handle.result(60)

    assert notes().count("paid") == 1


def block():
    threading.Event().wait()


async def wait_for_ever():
    await asyncio.Event().wait()


@task(retry=Retry(attempts=2, delay=0))
def hanging(ctx, asynchronous):
    try:
        ctx.using(timeout="100ms").step("hang", wait_for_ever if asynchronous else block)
    except StepFailed as failure:
        return failure.caused_by(StepTimeout)


def test_a_step_that_hangs_for_ever_fails_and_the_worker_keeps_its_capacity(start_worker):
    handles = hanging.start_many([(False,), (True,), (False,)])
    worker = start_worker("--concurrency", "2")
    assert [handle.result(60) for handle in handles] == [True] * 3

    both = saga.start_many([(), ()])
    until_noted("at booking", 2)
    note("open booking")
    for handle in both:
        handle.result(60)
    stop(worker)


def is_first_attempt(ctx):
    """Only the attempt that is meant to be late gets a short timeout."""
    return not Execution.objects.get(id=ctx.execution_id).failed_attempts.exists()


# A late attempt has lost its connections, so notes cannot reach it.
second_attempt_began = threading.Event()
first_run_ended = threading.Event()


def slow_the_first_time():
    if current_step().attempt > 1:
        second_attempt_began.set()
        first_run_ended.wait()
        return "in time"
    second_attempt_began.wait()
    current_step().report(late=True)
    return "late"


@task(retry=Retry(attempts=2, delay=0))
def overtaken(ctx):
    timeout = "100ms" if is_first_attempt(ctx) else "1m"
    try:
        return ctx.using(timeout=timeout).step("work", slow_the_first_time)
    finally:
        first_run_ended.set()


def test_what_a_late_attempt_returns_or_reports_is_dropped(start_worker):
    handle = overtaken.start()
    start_worker()

    assert handle.result(60) == "in time"
    assert handle.progress() == {}


@transaction.atomic
def lock_and_hang(where):
    attempt = current_step().attempt
    Note.objects.filter(text__startswith="balance").update(text=f"balance {attempt}")
    if attempt == 1 and where == "python":
        block()
    elif attempt == 1:
        # Longer than the test waits, yet not so long that a failure would block the clean-up.
        fetch("SELECT pg_sleep(90)")


@task(retry=Retry(attempts=2, delay=0))
def locking(ctx, where, atomic):
    first = is_first_attempt(ctx)
    ctx.using(atomic=atomic, timeout="300ms" if first else "1m").step("work", lock_and_hang, where)


@pytest.mark.parametrize(
    ("where", "atomic"), [("python", True), ("database", True), ("python", False)]
)
def test_a_late_attempt_lets_go_of_its_locks(start_worker, where, atomic):
    note("balance 0")
    handle = locking.start(where, atomic)
    start_worker("--concurrency", "1")
    until_status(handle, Status.SUCCEEDED)

    assert notes() == ["balance 2"]
    assert Execution.objects.get().failed_attempts.count() == 1


overdue = threading.Event()


def write_and_return_late():
    note("late write")
    overdue.wait()


@task(retry=Retry(attempts=1))
def late_payment(ctx):
    try:
        ctx.using(atomic=True, timeout="300ms").step("pay", write_and_return_late)
    except StepFailed:
        overdue.set()
    finally:
        note("run is over")


def test_a_late_atomic_attempt_commits_nothing_when_it_returns(start_worker):
    handle = late_payment.start()
    start_worker()
    until_noted("run is over", 2)
    handle.result(60)

    assert "late write" not in notes()
