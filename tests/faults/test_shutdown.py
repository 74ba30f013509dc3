"""Stopping, alone and under the supervisor."""

import os
import signal

import pytest

from durable_tasks import Status
from durable_tasks.models import Execution, Worker
from tests.faults.helpers import (
    ENDLESS_LEASE,
    is_running,
    until_logged,
    until_workers,
)
from tests.faults.workflows import gated
from tests.support.notes import notes
from tests.support.waiting import until

DRAINING = "Stopping once the running steps have finished."


@pytest.fixture
def busy_worker(start_worker, gate):
    """Starts a worker and returns it once it is in a step."""

    def start(*flags, timeout="1h", **options):
        gated.start(str(gate))
        worker = start_worker(*flags, "--shutdown-timeout", timeout, LEASE=ENDLESS_LEASE, **options)
        gate.until_reached()
        return worker

    return start


def assert_handed_back(steps_stored):
    execution = Execution.objects.get()
    assert (execution.status, execution.attempt, execution.crashes) == (Status.PENDING, 1, 0)
    assert execution.steps.count() == steps_stored
    assert notes() == ["before"]
    assert not Worker.objects.exists()


@pytest.mark.parametrize("mode", [[], ["--processes", "1"]], ids=["alone", "supervised"])
def test_second_sigterm_exits_now_and_hands_the_claims_back(busy_worker, mode):
    worker = busy_worker(*mode)
    worker.terminate()
    until_logged(worker, DRAINING)
    worker.terminate()

    assert worker.wait(60) == 0
    assert_handed_back(steps_stored=1)


def test_step_that_outlasts_the_shutdown_timeout_is_handed_back(busy_worker):
    worker = busy_worker(timeout="100ms")
    worker.terminate()

    assert worker.wait(60) == 0
    assert_handed_back(steps_stored=1)


def test_one_sigterm_to_the_whole_group_lets_the_running_step_finish(busy_worker, gate):
    worker = busy_worker("--processes", "1")
    # Ctrl-C and systemd signal both at once. In this order, the first can be seen to arrive.
    worker.terminate()
    until_logged(worker, DRAINING)
    os.kill(gate.until_reached(), signal.SIGTERM)
    gate.open()

    assert worker.wait(60) == 0
    assert "Stopping now" not in worker.log
    assert_handed_back(steps_stored=2)


def test_worker_exits_although_its_database_has_gone_silent(busy_worker, proxy):
    worker = busy_worker(timeout="0", through=proxy)
    proxy.black_hole()
    proxy.refuse()
    worker.terminate()

    assert worker.wait(60) == 0
    assert "Could not sign off" in worker.log


def test_children_of_a_killed_supervisor_finish_their_step_and_exit(busy_worker, gate):
    supervisor = busy_worker("--processes", "2")
    children = until_workers(2)
    supervisor.kill()
    until_logged(supervisor, DRAINING)
    until(lambda: Worker.objects.count() == 1)
    gate.open()

    until(lambda: not any(map(is_running, children)))
    assert_handed_back(steps_stored=2)


def test_supervisor_kills_a_child_that_does_not_stop_and_hands_its_claims_on(busy_worker, gate):
    supervisor = busy_worker("--processes", "1", timeout="0")
    child = gate.until_reached()
    os.kill(child, signal.SIGSTOP)
    supervisor.terminate()

    assert supervisor.wait(60) == 0
    assert not is_running(child)
    assert Execution.objects.get().status == Status.PENDING
