"""Three unrelated executions, started again and again and timed as their caller would."""

import threading
import time

from django.db import connection

from benchmarks.trouble import tasks
from durable_tasks import Status

GIVE_UP_SECONDS = 10
_TASKS = {"step": tasks.one_step, "sleep": tasks.short_sleep, "event": tasks.own_event}


class Bystanders:
    def __init__(self) -> None:
        # The longest time of each kind.
        self.seconds: dict[str, float] = {}
        self.rounds = 0
        self.problem: str | None = None

    def note(self, kind: str, seconds: float) -> None:
        self.seconds[kind] = max(seconds, self.seconds.get(kind, 0))
        if seconds >= GIVE_UP_SECONDS:
            self.problem = self.problem or f"gave up on the bystander '{kind}'"

    def run(self, over: threading.Event) -> None:
        """The last round begins after the trouble, which must have left the worker fit."""
        try:
            while not self.problem and not over.wait(0.1):
                self._round()
            if not self.problem:
                self._round()
        except Exception as error:
            self.problem = f"a bystander raised {error!r}"
        finally:
            connection.close()

    def _round(self) -> None:
        self.rounds += 1
        began = time.monotonic()
        live = {kind: task.start() for kind, task in _TASKS.items()}
        while live and not self.problem:
            time.sleep(0.05)
            for kind, handle in list(live.items()):
                status = handle.status()
                self.note(kind, time.monotonic() - began)
                if status == Status.SUCCEEDED:
                    del live[kind]
                elif status in (Status.FAILED, Status.CANCELLED):
                    self.problem = f"the bystander '{kind}' {status}"
