"""Waiting for a condition, which is how tests order things without sleeping for luck."""

import time

from django.db import connection


def until(condition, timeout=60):
    """Poll until the condition is true, and return its value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still not true after {timeout} s: {condition}"
        # A long wait polls less often, and leaves the cores to what it waits for.
        time.sleep(min(0.002 + waited / 10, 0.03))
    return value


def until_status(handle, status):
    until(lambda: handle.status() == status)


def count_blocked():
    """How many connections to the test database are waiting for a lock.

    A starting worker's own threads meet at advisory locks, which no test is waiting for.
    """
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_clear_snapshot()")
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event_type = 'Lock' "
            "AND NOT (wait_event = 'advisory' AND starts_with(application_name, 'durable_tasks '))"
        )
        return cursor.fetchone()[0]


def until_blocked(count=1):
    until(lambda: count_blocked() >= count)


def listeners(for_seconds=0):
    """The backends whose LISTEN has been in force that long. A killed worker's may linger."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_stat_activity "
            "WHERE datname = current_database() AND starts_with(query, 'LISTEN ') "
            "AND state = 'idle' AND state_change < clock_timestamp() - make_interval(secs => %s)",
            [for_seconds],
        )
        return {pid for (pid,) in cursor.fetchall()}
