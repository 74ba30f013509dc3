"""Ending another thread's transaction."""

from contextlib import suppress

from django.db import DatabaseError, connections

from durable_tasks.worker.connections import interrupt
from tests.support.sql import query, value
from tests.support.waiting import until, until_blocked

SLEEPING = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'"


def test_a_statement_sent_during_the_interruption_does_not_run_on(connect, monkeypatch):
    def one_after_the_other():
        with suppress(DatabaseError):
            query("SELECT pg_advisory_xact_lock(1)")
            query("SELECT pg_sleep(600)")

    def fall_between_the_statements(**options):
        monkeypatch.undo()
        query("SELECT pg_advisory_unlock(1)")
        until(lambda: query(SLEEPING, pid))

    step = connect()
    pid = step.call(value, "SELECT pg_backend_pid()")
    wrapper = step.call(lambda: connections["default"])
    query("SELECT pg_advisory_lock(1)")
    step.submit(one_after_the_other)
    until_blocked()
    monkeypatch.setattr(wrapper.connection, "cancel_safe", fall_between_the_statements)

    try:
        interrupt(wrapper)
        until(lambda: not query(SLEEPING, pid))
    finally:
        query("SELECT pg_terminate_backend(%s)", pid)
