"""The parts of a worker's job one at a time, for tests about the order in which they happen."""

from itertools import count

from django.db import connection

from durable_tasks.client import registry
from durable_tasks.models import Subscription
from durable_tasks.storage.dispatch.dispatching import dispatch
from durable_tasks.storage.postgres import clock
from durable_tasks.storage.runs import claims
from durable_tasks.storage.upkeep import timers, workers
from durable_tasks.testing.host import KitHost
from durable_tasks.testing.script import Script
from durable_tasks.values.durations import to_timedelta
from tests.support.waiting import until


def claim_ready():
    scope = claims.Scope(registry.names())
    return claims.claim(workers.register(scope, 1), scope, 1000).claims


def run(*claimed):
    for claim in claimed:
        KitHost(Script(), claim, strict=False).run()


def run_ready():
    """Run each ready body once and dispatch nothing. Returns how many ran."""
    claimed = claim_ready()
    run(*claimed)
    return len(claimed)


def dispatch_all():
    while dispatch():
        pass


def pass_time(duration):
    """Move the clock while all workers are down. The `durable` fixture puts it back."""
    clock.offset += to_timedelta(duration)


def wake_sleepers(after):
    pass_time(after)
    timers.fire()


def listening(handle):
    """The execution's subscriptions, each with the race that it is a branch of."""
    rows = Subscription.objects.filter(execution_id=handle.id)
    return dict(rows.values_list("key", "race_step_key"))


def _fetch(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchone()[0]


def meetings(connect):
    """Yields `meet(first, second)` once for each statement that `first` turns out to make.

    The nth `meet` stops `first` after its nth statement, and runs `second` on another connection
    until that ends or waits for a lock. So no test has to know which statement is the risky one.
    """
    other, observer = connect(), connect()
    other_pid = other.call(_fetch, "SELECT pg_backend_pid()")
    started = []

    def is_blocked():
        return observer.call(_fetch, "SELECT pg_blocking_pids(%s)", other_pid)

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
