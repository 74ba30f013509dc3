"""`--processes`."""

import os
import signal
from datetime import timedelta

from durable_tasks import task
from durable_tasks.models import Worker
from tests.faults.helpers import (
    ENDLESS_LEASE,
    ONE_ATTEMPT,
    backend_pid,
    pass_gate,
    until_logged,
    until_workers,
    worker_ids,
)
from tests.faults.workflows import gated
from tests.support.notes import note, notes
from tests.support.waiting import until

IMPORTED_BY = os.getpid()
if os.environ.get("TEST_CHILDREN_FAIL") and "DURABLE_TASKS_LIFELINE" in os.environ:
    raise RuntimeError("a bad deploy")


def test_dead_child_is_replaced_and_its_executions_do_not_wait_for_the_lease(start_worker, gate):
    handle = gated.start(str(gate))
    supervisor = start_worker("--processes", "2", LEASE=ENDLESS_LEASE)
    victim = gate.until_reached()
    os.kill(victim, signal.SIGKILL)
    gate.until_reached(2)
    gate.open()

    assert handle.result(60) != victim
    assert notes() == ["before", "after"]
    assert victim not in until_workers(2)
    assert f"Process {victim} was ended by signal 9" in supervisor.log


def test_supervisor_follows_a_child_that_has_registered_anew(start_worker, gate):
    start_worker("--processes", "1", LEASE="4s")
    until_workers(1)
    Worker.objects.all().delete()
    until(worker_ids)
    Worker.objects.update(lease=timedelta(hours=1))
    gated.start(str(gate))

    os.kill(gate.until_reached(), signal.SIGKILL)

    gate.until_reached(2)


def test_child_that_died_during_an_outage_is_reaped_after_it(start_worker, proxy, gate):
    gated.start(str(gate))
    supervisor = start_worker("--processes", "1", through=proxy, LEASE=ENDLESS_LEASE)
    victim = gate.until_reached()
    proxy.refuse()
    os.kill(victim, signal.SIGKILL)
    until_logged(supervisor, "The reaper will try the database again")
    proxy.refuse(False)

    gate.until_reached(2)


def exit_the_first_time():
    note("run")
    if len(notes()) == 1:
        os._exit(0)


@task(retry=ONE_ATTEMPT)
def exits_once(ctx):
    ctx.step("exit", exit_the_first_time)


def test_burst_outlasts_a_child_that_exits_as_if_it_were_done(start_worker):
    handle = exits_once.start()

    assert start_worker("--processes", "1", "--burst", LEASE=ENDLESS_LEASE).wait(90) == 0

    assert handle.result(0) is None
    assert not Worker.objects.exists()


def test_children_that_cannot_start_are_tried_ever_later_and_fail_a_burst(
    start_worker, monkeypatch
):
    monkeypatch.setenv("TEST_CHILDREN_FAIL", "1")
    supervisor = start_worker("--processes", "1", "--burst")

    assert supervisor.wait(90) == 1
    assert supervisor.log.count("RuntimeError: a bad deploy") == 3
    assert "Another starts now" in supervisor.log
    assert "Another starts in 0.5 s" in supervisor.log
    assert "could not start" in supervisor.log


@task(retry=ONE_ATTEMPT)
def introduce(ctx, folder):
    return ctx.step("meet", lambda: (backend_pid(), pass_gate(folder), IMPORTED_BY))


def test_processes_share_no_connection_of_psycopgs_pool(start_worker, gate):
    handles = introduce.start_many([(str(gate),)] * 2)
    flags = "--processes", "2", "--concurrency", "1", "--burst"
    supervisor = start_worker(*flags, database={"OPTIONS": {"pool": True}})
    gate.until_reached(2)
    gate.open()

    assert supervisor.wait(60) == 0
    backends, pids, importers = zip(*(handle.result(0) for handle in handles), strict=True)
    assert len(set(backends)) == len(set(pids)) == 2
    assert importers == pids
    assert supervisor.pid not in pids
