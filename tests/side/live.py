"""A real worker inside the test's process, so that tests and steps can share locks and lists."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from durable_tasks import PermanentError, Retry, current_step
from durable_tasks.models import Execution, Step
from durable_tasks.worker.worker import Worker
from tests.support.notes import note
from tests.support.waiting import until

PATIENCE = 20
LATER = Retry(attempts=2, delay="1h", jitter=0)
AT_ONCE = Retry(attempts=2, delay=0)
ONCE = Retry(attempts=1)


class Gate:
    """A step's function that blocks until the test opens it. It returns its attempt's number."""

    def __init__(self):
        # The `current_step()` of each attempt that has come to it.
        self.arrivals = []
        self._opened = threading.Event()

    def __call__(self):
        self.arrivals.append(step := current_step())
        assert self._opened.wait(2 * PATIENCE)
        return step.attempt

    async def awaited(self):
        self.arrivals.append(step := current_step())
        while not self._opened.is_set():
            await asyncio.sleep(0.005)
        return step.attempt

    def until_reached(self, count=1):
        soon(lambda: len(self.arrivals) >= count)
        return self.arrivals[count - 1]

    def open(self):
        self._opened.set()


class Live:
    def __init__(self):
        self._gates, self._running = [], {}
        self._threads = ThreadPoolExecutor(thread_name_prefix="live-worker")

    def gate(self):
        self._gates.append(Gate())
        return self._gates[-1]

    def start(self, concurrency=2):
        """It knows the tasks that have been defined by now."""
        worker = Worker(concurrency=concurrency, shutdown_timeout=PATIENCE)
        self._running[worker] = self._threads.submit(_run, worker)
        return worker

    def begin_to_stop(self, worker):
        """As SIGTERM does."""
        worker.request_stop()
        soon(lambda: worker.problems() == ["it is stopping"])

    def stop(self, worker):
        """Whether it left no step running."""
        worker.request_stop("test")
        return self._running.pop(worker).result(2 * PATIENCE)

    def close(self):
        for gate in self._gates:
            gate.open()
        for worker in [*self._running]:
            self.stop(worker)
        self._threads.shutdown()


def _run(worker):
    try:
        return worker.run()
    finally:
        connections.close_all()


def soon(condition):
    return until(condition, PATIENCE)


def ended(handle):
    """Its status, once it has ended."""
    soon(Execution.objects.filter(id=handle.id).exclude(finished_at=None).exists)
    return handle.status()


def result(handle):
    ended(handle)
    return handle.result(0)


def until_stored(handle, key, status):
    soon(Step.objects.filter(execution_id=handle.id, key=key, ordinal=0, status=status).exists)


def statuses(handle):
    """Of its calls, by key."""
    rows = Step.objects.filter(execution_id=handle.id, ordinal=0, branch="").exclude(key="")
    return dict(rows.values_list("key", "status"))


# Functions for steps.


def fail(text="failed"):
    note(text)
    raise PermanentError(text)


def fail_once():
    if current_step().attempt == 1:
        raise ValueError
    return "second"


async def double(number):
    await asyncio.sleep(0)
    return 2 * number


async def for_ever():
    await asyncio.Event().wait()
