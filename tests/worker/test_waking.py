"""Notifications alone are enough to wake a worker, and so is polling alone."""

import pytest
from django.db import connection, transaction

from durable_tasks import Event, Retry, Status, TimedOut, current_step, emit, task
from tests.support.engine.process_state import notify_only_once
from tests.support.notes import note, notes
from tests.support.waiting import listeners, until, until_status


class Poked(Event):
    number: int


@task
def waiter(ctx, number):
    return ctx.wait_for_event("poked", Poked.where(number=number)).number


@task(retry=Retry(delay="50ms"))
def dawdler(ctx):
    ctx.sleep("nap", "50ms")
    ctx.step("flaky", lambda: 1 // (current_step().attempt - 1))
    if ctx.attempt == 1:
        raise OSError
    return ctx.wait_for_any("race", poked=Poked.where(number=-1), timeout="50ms")


@task(retry=Retry(attempts=1))
def fails_until_fixed(ctx):
    return ctx.step("check", lambda: notes().count("fixed") // notes().count("fixed"))


@pytest.mark.parametrize(
    "settings",
    [{"POLL_INTERVAL": "1h", "LEASE": "1h"}, {"POLL_INTERVAL": "50ms", "LISTEN": False}],
    ids=["notifications", "polling"],
)
def test_every_kind_of_work_reaches_an_idle_worker(start_worker, settings):
    start_worker(**settings).until_registered()

    # Back to back, so that some fall within the quiet period that follows a notification.
    for number in range(10):
        handles = [waiter.start(number), waiter.start(number)]
        for handle in handles:
            until_status(handle, Status.WAITING)
        emit(Poked(number=-2))
        with transaction.atomic():
            emit(Poked(number=number))
        assert [handle.result(30) for handle in handles] == [number, number]

    assert dawdler.using(delay="50ms").start().result(30) == TimedOut()

    cancelled, failed = waiter.start(99), fails_until_fixed.start()
    until_status(cancelled, Status.WAITING)
    until_status(failed, Status.FAILED)
    cancelled.cancel()
    until_status(cancelled, Status.CANCELLED)
    note("fixed")
    with transaction.atomic():
        failed.retry()
    assert failed.result(30) == 1


def test_what_a_sender_keeps_quiet_about_reaches_an_idle_worker(start_worker, monkeypatch):
    notify_only_once(monkeypatch)
    until(lambda: not listeners())
    start_worker(POLL_INTERVAL="1h", LEASE="1h")
    # A new listener has the worker look for a while too.
    until(lambda: listeners(for_seconds=0.5))

    for number in range(3):
        handle = waiter.start(number)
        until_status(handle, Status.WAITING)
        emit(Poked(number=number))
        assert handle.result(60) == number


def test_with_listen_off_nothing_is_notified(transactional_db, settings):
    settings.DURABLE_TASKS = {"LISTEN": False}
    statements = []

    def keep(execute, sql, *rest):
        statements.append(sql)
        return execute(sql, *rest)

    with connection.execute_wrapper(keep):
        waiter.start(1)
        emit(Poked(number=1))

    assert statements
    assert not [sql for sql in statements if "notify" in sql.lower()]
