"""A database that restarts, goes away, moves or falls silent."""

import os
import signal
from contextlib import contextmanager

from django.db import connection
from django.db.models import F

from durable_tasks import Status, emit, task
from durable_tasks.models import Worker
from scripts.postgres import Cluster
from scripts.postgres.temporary import temporary_folder
from tests.faults.helpers import (
    ENDLESS_LEASE,
    ONE_ATTEMPT,
    SHORT_LEASE,
    backend_pid,
    column,
    pass_gate,
    until_beats,
    until_logged,
    until_past_lease,
    worker_ids,
)
from tests.faults.servers import connected_to
from tests.faults.workflows import Ping, await_ping, double, gated
from tests.support.notes import note, notes
from tests.support.proxy import Proxy
from tests.support.waiting import listeners, until, until_status


def write_after_gate(folder):
    pass_gate(folder)
    note("written")


@task(retry=ONE_ATTEMPT)
def writes_late(ctx, folder):
    ctx.step("write", write_after_gate, folder)


def test_database_crash_costs_no_attempt_and_no_finished_work(start_worker, cluster, gate):
    finishing, writing = gated.start(str(gate)), writes_late.start(str(gate))
    waiting = await_ping.start()
    worker = start_worker(LEASE=SHORT_LEASE)
    gate.until_reached(2)
    until_status(waiting, Status.WAITING)
    before = worker_ids()

    connection.close()
    cluster.crash()
    try:
        gate.open()
        until_logged(worker, "The writer will try the database again", 3)
    finally:
        cluster.start()
    emit(Ping(number=1))

    assert (finishing.result(60), writing.result(60), waiting.result(60)) == (worker.pid, None, 1)
    assert sorted(notes()) == ["after", "before", "written"]
    # Only the step that met the outage ran again.
    assert len(gate.arrivals()) == 3
    assert worker_ids() == before


def test_first_worker_back_from_a_long_outage_spares_the_others(start_worker, cluster, proxy, gate):
    handle = gated.start(str(gate))
    with Proxy(cluster.port) as late_path:
        late = start_worker(through=late_path, LEASE="4s")
        gate.until_reached()
        early = start_worker(through=proxy, LEASE="6s")
        # Its row shows before it has heard so, and an outage in between would end it.
        until(lambda: has_beaten(early))
        before = worker_ids()
        for path in (proxy, late_path):
            path.refuse()
            path.cut()
        until_past_lease(2)

        proxy.refuse(False)
        until_beats(early, 2)
        late_path.refuse(False)
        gate.open()

        assert handle.result(60) == late.pid
        assert worker_ids() == before
        assert gate.arrivals() == [late.pid]


def test_worker_started_as_an_outage_ends_spares_the_others(start_worker, proxy, gate):
    handle = gated.start(str(gate))
    old = start_worker(through=proxy, LEASE="1s")
    gate.until_reached()
    proxy.refuse()
    proxy.cut()
    until_past_lease()

    new = start_worker(LEASE=ENDLESS_LEASE)
    until(lambda: has_beaten(new))
    assert double.start(1).result(60) == 2
    proxy.refuse(False)
    gate.open()

    assert handle.result(60) == old.pid
    assert gate.arrivals() == [old.pid]


def has_beaten(worker):
    return Worker.objects.filter(pid=worker.pid, heartbeat_at__gt=F("started_at")).exists()


@contextmanager
def read_only():
    column("ALTER SYSTEM SET default_transaction_read_only = on")
    column("SELECT pg_reload_conf()")
    try:
        until(lambda: column("SHOW transaction_read_only") == ["on"])
        yield
    finally:
        column("ALTER SYSTEM RESET default_transaction_read_only")
        column("SELECT pg_reload_conf()")
        until(lambda: column("SHOW transaction_read_only") == ["off"])


@contextmanager
def writable_copy(cluster):
    with temporary_folder() as folder:
        copy = Cluster(folder, settings={"default_transaction_read_only": "off", "fsync": "off"})
        folder.chmod(0o711)
        (folder / "password").write_text(cluster.password)
        copy.data.mkdir(mode=0o700)
        copy.account.own(copy.data)
        copy.run("pg_basebackup", "-d", cluster.url(), "-D", copy.data, "-c", "fast", "--no-sync")
        with copy:
            yield copy


@task(retry=ONE_ATTEMPT)
def notes_around_a_ping(ctx):
    ctx.step("before", note, "before")
    ctx.wait_for_event("ping", Ping)
    ctx.step("after", note, "after")


def test_worker_leaves_a_read_only_server_for_the_new_primary(start_worker, cluster, proxy):
    handle = notes_around_a_ping.start()
    # One thread, so that the connection which it opened to the old server is in the way.
    start_worker("--concurrency", "1", through=proxy, LEASE=SHORT_LEASE)
    until_status(handle, Status.WAITING)

    with read_only(), writable_copy(cluster) as primary:
        proxy.retarget(primary.port)
        with connected_to(primary):
            emit(Ping())
            handle.result(60)
            assert notes() == ["before", "after"]
        # The listener never writes, so nothing on its own connection tells it to leave.
        until(lambda: not column("SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN %'"))


def test_polling_covers_for_a_silent_listener_until_it_is_replaced(start_worker, proxy):
    until(lambda: not listeners())
    start_worker(through=proxy, LEASE=SHORT_LEASE)
    assert double.start(1).result(60) == 2
    (silent,) = until(listeners)

    proxy.refuse()
    os.kill(silent, signal.SIGSTOP)
    try:
        assert double.start(2).result(60) == 4
        proxy.refuse(False)
        until(lambda: listeners() - {silent})
    finally:
        os.kill(silent, signal.SIGCONT)


def test_replaced_listener_hears_notifications(start_worker):
    until(lambda: not listeners())
    start_worker(LEASE=ENDLESS_LEASE, POLL_INTERVAL="1h")
    (first,) = until(listeners)
    column("SELECT pg_terminate_backend(%s)", first)
    until(lambda: listeners() - {first})

    # More than one, since a new listener also has the worker look for what it may have missed.
    assert [double.start(number).result(60) for number in range(3)] == [0, 2, 4]


def test_worker_whose_connections_all_fall_silent_replaces_them(start_worker, proxy):
    handle = notes_around_a_ping.start()
    start_worker("--concurrency", "1", through=proxy, LEASE=SHORT_LEASE)
    until_status(handle, Status.WAITING)

    proxy.black_hole()
    emit(Ping())

    handle.result(90)
    assert notes() == ["before", "after"]


@task(retry=ONE_ATTEMPT)
def tell_backend(ctx):
    return ctx.step("ask", backend_pid)


def test_step_gets_a_fresh_connection_after_the_server_closed_the_idle_one(start_worker):
    start_worker("--concurrency", "1")
    first = tell_backend.start().result(60)
    assert tell_backend.start().result(60) == first

    assert column("SELECT pg_terminate_backend(%s, 60000)", first) == [True]

    assert tell_backend.start().result(60) != first
