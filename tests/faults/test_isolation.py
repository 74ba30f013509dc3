"""One execution cannot stop another, on real workers. `make trouble` has the heavy cases."""

from contextlib import contextmanager

import pytest
from django.db import connection, transaction

from durable_tasks import Event, ExecutionFailed, Limit, Status, emit, task
from durable_tasks.models import PostponedDelivery, Step
from tests.faults.helpers import (
    ENDLESS_LEASE,
    ONE_ATTEMPT,
    column,
    pass_gate,
    until_health,
    until_logged,
)
from tests.faults.workflows import Ping, Pong, double, gated
from tests.support.notes import gate as note_gate
from tests.support.notes import note, until_noted
from tests.support.waiting import until, until_blocked, until_status


class Aside(Event):
    pass


@task(retry=ONE_ATTEMPT)
def bystander(ctx):
    aside = ctx.subscribe("aside", Aside)
    ctx.step("emit", emit, Aside())
    ctx.sleep("nap", "50ms")
    aside.wait()


def assert_others_go_on():
    bystander.start().result(20)


@contextmanager
def holding(other, sql, *params):
    other.begin()
    try:
        other.call(column, sql, *params)
        yield
    finally:
        other.commit()


def locked(other, handle):
    return holding(
        other, "SELECT 1 FROM durable_tasks_execution WHERE id = %s FOR UPDATE", handle.id
    )


@pytest.fixture
def orders(transactional_db):
    column("""
        CREATE TABLE an_order (id int PRIMARY KEY);
        CREATE TABLE a_line (id int REFERENCES an_order DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO an_order VALUES (1)
    """)
    yield
    column("DROP TABLE a_line, an_order")


@task(retry=ONE_ATTEMPT)
def booker(ctx):
    ping = ctx.subscribe("ping", Ping)
    ctx.using(atomic=True).step("book", column, "INSERT INTO a_line VALUES (1)")
    return ping.wait().number


@pytest.mark.parametrize("cancelled", [False, True])
def test_an_atomic_step_whose_foreign_key_waits_stops_no_one(
    orders, start_worker, connect, cancelled
):
    with holding(connect(), "SELECT 1 FROM an_order FOR UPDATE"):
        handle = booker.start()
        start_worker(LEASE=ENDLESS_LEASE)
        until_blocked()
        with transaction.atomic():
            connection.cursor().execute("SET LOCAL lock_timeout = '20s'")
            handle.cancel() if cancelled else emit(Ping(number=7))
        assert_others_go_on()

    until_status(handle, Status.CANCELLED if cancelled else Status.SUCCEEDED)
    assert column("SELECT id FROM a_line") == [1]


@task(retry=ONE_ATTEMPT)
def racer(ctx):
    return ctx.wait_for_any("race", pong=Pong, ping=Ping, timeout="2s").key


def test_a_locked_execution_stops_no_one_and_gets_its_events_in_order(start_worker, connect):
    handle = racer.start()
    setup = start_worker("--burst")
    assert setup.wait(60) == 0
    column("UPDATE durable_tasks_step SET deadline = now() + '1h'")
    column("UPDATE durable_tasks_execution SET wake_at = now() + '1h'")
    with locked(connect(), handle):
        emit(Ping())
        emit(Pong())
        start_worker(LEASE=ENDLESS_LEASE)
        assert_others_go_on()
        assert PostponedDelivery.objects.count() == 2
        column("UPDATE durable_tasks_step SET deadline = now() WHERE key = 'race'")

    assert handle.result(60) == "ping"


def test_a_step_that_ends_while_its_execution_is_locked_stops_no_one(start_worker, connect, gate):
    handle = gated.start(str(gate))
    worker = start_worker(LEASE=ENDLESS_LEASE)
    gate.until_reached()
    with locked(connect(), handle):
        gate.open()
        assert_others_go_on()
        assert not Step.objects.filter(key="gate").exists()

    assert handle.result(60) == worker.pid
    assert len(gate.arrivals()) == 1


def test_a_cancel_for_a_locked_execution_stops_no_one(start_worker, connect):
    handle = double.using(delay="1h").start(1)
    with locked(connect(), handle):
        with transaction.atomic():
            handle.cancel()
        start_worker(LEASE=ENDLESS_LEASE)
        assert_others_go_on()

    until_status(handle, Status.CANCELLED)


@task(retry=ONE_ATTEMPT)
def long_sleeper(ctx):
    ctx.sleep("nap", "1h")


@task(retry=ONE_ATTEMPT)
def napper(ctx):
    ctx.sleep("nap", "10ms")


def test_a_locked_record_stops_no_claim(start_worker, connect):
    sleeper = long_sleeper.start()
    assert start_worker("--burst").wait(60) == 0
    column("UPDATE durable_tasks_step SET deadline = now() WHERE key = 'nap'")
    column("UPDATE durable_tasks_execution SET wake_at = now() WHERE id = %s", sleeper.id)
    with holding(connect(), "SELECT 1 FROM durable_tasks_step FOR UPDATE"):
        start_worker(LEASE=ENDLESS_LEASE)
        until(lambda: sleeper.status() != Status.WAITING)
        assert_others_go_on()

    sleeper.result(60)


@task(retry=ONE_ATTEMPT)
def item(ctx, number):
    if number < 30:
        ctx.wait_for_event("ping", Ping)


@task(retry=ONE_ATTEMPT)
def mapper(ctx):
    ctx.map("items", item, range(31), concurrency=30)


def test_a_locked_child_that_its_map_holds_back_stops_no_one_and_runs_later(start_worker, connect):
    handle = mapper.start()
    start_worker(LEASE=ENDLESS_LEASE)
    until(lambda: handle.child_counts().get(Status.WAITING) == 30)
    with holding(connect(), "SELECT 1 FROM durable_tasks_execution WHERE held FOR UPDATE"):
        emit(Ping())
        until(lambda: handle.child_counts().get(Status.SUCCEEDED) == 30)
        assert_others_go_on()

    handle.result(60)


def test_a_timer_that_stays_due_does_not_leave_the_others_to_the_poll(start_worker, connect):
    stuck = long_sleeper.start()
    assert start_worker("--burst").wait(60) == 0
    column("UPDATE durable_tasks_execution SET wake_at = now()")
    with locked(connect(), stuck):
        start_worker(LEASE=ENDLESS_LEASE, POLL_INTERVAL="1h")
        # Each wake-up that finds the timer locked lengthens the pause.
        for _ in range(15):
            assert_others_go_on()


def test_timers_go_on_while_dispatch_fails_and_health_says_so(start_worker, health_port):
    start_worker("--health-port", str(health_port))
    assert_others_go_on()
    column("ALTER TABLE durable_tasks_trigger RENAME TO hidden")
    try:
        emit(Ping())
        until_health(health_port, "job 'dispatch'")
        napper.start().result(20)
    finally:
        column("ALTER TABLE hidden RENAME TO durable_tasks_trigger")
    until_health(health_port, "ok")
    assert_others_go_on()


@task(retry=ONE_ATTEMPT)
def hanger(ctx, folder):
    ctx.using(timeout="50ms").step("hang", pass_gate, folder)


@task(retry=ONE_ATTEMPT)
def punctual(ctx):
    return ctx.using(timeout="1m").step("quick", int, "1")


def test_abandoned_threads_have_a_limit_that_only_their_tasks_meet(start_worker, health_port, gate):
    start_worker("--health-port", str(health_port), MAX_ABANDONED_THREADS=3)
    for handle in hanger.start_many([(str(gate),)] * 3):
        until_status(handle, Status.FAILED)
    until_health(health_port, "MAX_ABANDONED_THREADS")

    with pytest.raises(ExecutionFailed, match="MAX_ABANDONED_THREADS"):
        hanger.start(str(gate)).result(60)
    assert punctual.start().result(60) == 1
    assert len(gate.arrivals()) == 3
    gate.open()
    until_health(health_port, "ok")


class Lookup(Event):
    slow: bool


def look_up(event):
    if event.slow:
        note_gate("key")
    return event.slow


@task(on=Lookup, concurrency=Limit(1, key=look_up))
def keyed(ctx, event):
    ctx.step("done", note, f"slow={event.slow}")


def test_a_key_function_that_hangs_stops_no_one(start_worker):
    emit(Lookup(slow=True))
    start_worker(LEASE=ENDLESS_LEASE)
    until_noted("at key")
    emit(Lookup(slow=False))

    assert_others_go_on()
    until_noted("slow=False")
    note("open key")
    until_noted("slow=True")


@task(retry=ONE_ATTEMPT)
def failing(ctx):
    raise ValueError


def test_a_log_handler_that_hangs_stops_no_one(start_worker):
    logging_config = {
        "version": 1,
        "handlers": {"mail": {"class": f"{__package__}.handlers.Stuck", "level": "ERROR"}},
        "loggers": {"durable_tasks": {"handlers": ["mail"]}},
    }
    worker = start_worker(settings={"LOGGING": logging_config}, LEASE=ENDLESS_LEASE)
    failing.start()
    until_logged(worker, "the handler is stuck")

    assert_others_go_on()
