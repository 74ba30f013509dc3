"""Holding a worker at a chosen point, and looking at it from outside."""

import os
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from django.db import connection, transaction

from durable_tasks import Retry
from durable_tasks.models import Execution, Worker
from tests.support.waiting import until

SHORT_LEASE = "2s"
# Where a takeover must not be the lease's doing, or none may happen however slow the machine.
ENDLESS_LEASE = "1h"
ONE_ATTEMPT = Retry(attempts=1)


class Gate:
    """Holds steps until the test opens it. Made of files, so it works without a database."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def __str__(self):
        return str(self.folder)

    def arrivals(self):
        """The process id of each step that has come to it."""
        path = self.folder / "arrivals"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def until_reached(self, count=1):
        until(lambda: len(self.arrivals()) >= count)
        return self.arrivals()[count - 1]

    def open(self, only_for="all"):
        (self.folder / f"open-{only_for}").touch()


def pass_gate(folder):
    """A step that waits at the gate, and returns its process id."""
    pid = os.getpid()
    with Path(folder, "arrivals").open("a") as arrivals:
        arrivals.write(f"{pid}\n")
    until(lambda: any(Path(folder, f"open-{who}").exists() for who in ("all", pid)), timeout=170)
    return pid


def column(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params or None)
        return [row[0] for row in cursor.fetchall()] if cursor.description else []


def backend_pid():
    return column("SELECT pg_backend_pid()")[0]


def worker_ids():
    return set(Worker.objects.values_list("id", flat=True))


def until_workers(count):
    """Until that many are registered. Returns their process ids."""
    registered = Worker.objects.values_list("pid", flat=True)
    return until(lambda: len(pids := list(registered.all())) == count and pids)


def until_past_lease(count=1):
    silent = "SELECT id FROM durable_tasks_worker WHERE heartbeat_at + lease < clock_timestamp()"
    until(lambda: len(column(silent)) >= count)


def until_beats(worker, count):
    beats = set()

    def enough():
        beats.add(Worker.objects.get(pid=worker.pid).heartbeat_at)
        return len(beats) > count

    until(enough)


def until_logged(worker, text, count=1):
    until(lambda: worker.log.count(text) >= count)


def is_running(pid):
    """A zombie is not: an orphan may have nobody to collect it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@contextmanager
def execution_locked(handle):
    with transaction.atomic():
        Execution.objects.select_for_update().get(id=handle.id)
        yield


def health(port):
    """The status and the text, or (None, "") while nothing listens."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        try:
            client.request("GET", "/")
        except ConnectionRefusedError:
            return None, ""
        response = client.getresponse()
        return response.status, response.read().decode()


def until_health(port, text):
    """Until the answer says this. Anything but "ok" has to come with a 503."""

    def says_it():
        status, answer = health(port)
        return (answer == "ok\n" if text == "ok" else text in answer) and status

    assert until(says_it) == (200 if text == "ok" else 503)
