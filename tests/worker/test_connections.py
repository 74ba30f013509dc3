"""Ending another thread's transaction."""

from contextlib import suppress

from django.db import DatabaseError, connections

from durable_tasks.storage import db
from durable_tasks.worker.connections import interrupt
from tests.support.waiting import until

SLEEPER = "SELECT FROM pg_stat_activity WHERE pid = %s AND query = %s AND wait_event = 'PgSleep'"
FIRST, SECOND = "SELECT pg_sleep(600)", "SELECT pg_sleep(601)"


def test_a_statement_sent_during_the_interruption_does_not_run_on(connect, monkeypatch):
    def one_after_the_other():
        for statement in (FIRST, SECOND):
            with suppress(DatabaseError):
                db.query(statement)

    def cancel_too_early(**options):
        monkeypatch.undo()
        wrapper.connection.cancel_safe(**options)
        until(lambda: db.query(SLEEPER, [pid, SECOND]))

    step = connect()
    ((pid,),) = step.call(db.query, "SELECT pg_backend_pid()")
    wrapper = step.call(lambda: connections["default"])
    step.submit(one_after_the_other)
    until(lambda: db.query(SLEEPER, [pid, FIRST]))
    monkeypatch.setattr(wrapper.connection, "cancel_safe", cancel_too_early)

    try:
        interrupt(wrapper)
        until(lambda: not db.query(SLEEPER, [pid, SECOND]), timeout=20)
    finally:
        db.query("SELECT pg_terminate_backend(%s)", [pid])
