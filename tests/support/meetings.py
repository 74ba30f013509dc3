"""Every way in which two transactions can meet."""

from itertools import count

from django.db import connection

from tests.support.sql import value
from tests.support.waiting import until


def meetings(connect):
    """Yields `meet(first, second)` once for each statement that `first` turns out to make.

    The nth `meet` stops `first` after its nth statement, and runs `second` on another connection
    until that ends or waits for a lock. So no test has to know which statement is the risky one.
    """
    other, observer = connect(), connect()
    other_pid = other.call(value, "SELECT pg_backend_pid()")
    started = []

    def is_blocked():
        return observer.call(value, "SELECT pg_blocking_pids(%s)", other_pid)

    def meet(first, second):
        statements = count(1)

        def stop_there(execute, *args):
            result = execute(*args)
            if next(statements) == stop_at:
                started.append(future := other.submit(second))
                until(lambda: future.done() or is_blocked())
            return result

        with connection.execute_wrapper(stop_there):
            first()
        (started[-1] if len(started) == stop_at else other.submit(second)).result(60)

    stop_at = 0
    while len(started) == stop_at:
        stop_at += 1
        yield meet
    assert started, "meet() was never called, or `first` made no statement"
