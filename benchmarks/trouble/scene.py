"""What a case plays on: workers, the bystanders beside them, and bounded waits."""

import contextlib
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg
from django.db import connection

from benchmarks.checks import WrongOutcome, require
from benchmarks.trouble.bystanders import Bystanders
from benchmarks.trouble.worker import CappedWorker, capped_worker
from durable_tasks import Task

CAP_MB = 1_000
# For a worker that only prepares or clears up, and is not judged.
ROOMY_CAP_MB = 3_000
_LIMIT = re.compile(r"MAX_[A-Z_]+")
_STATUSES = """
SELECT task_name, status, count(*) FROM durable_tasks_execution
WHERE NOT starts_with(task_name, 'bystander.') GROUP BY 1, 2 ORDER BY 1, 2
"""
_OUTCOMES = """
SELECT status, error, CASE WHEN octet_length(result) > 100 THEN octet_length(result) - 2 END,
    CASE WHEN octet_length(result) <= 100 THEN result::json END
FROM durable_tasks_execution WHERE task_name = %s
"""


class Scene:
    def __init__(self, log: Path, seconds: float) -> None:
        self.bystanders = Bystanders()
        self.peak_mb = 0.0
        self._log = log
        self._deadline = time.monotonic() + seconds
        self._seconds = seconds
        self._worker: CappedWorker | None = None

    @contextlib.contextmanager
    def worker(self, cap_mb: int = CAP_MB) -> Iterator[CappedWorker]:
        """The worker that is judged. Bystanders run for as long as the block."""
        over = threading.Event()
        thread = threading.Thread(target=self.bystanders.run, args=[over], daemon=True)
        with self._started(cap_mb, {}) as worker:
            thread.start()
            try:
                yield worker
                over.set()
                self.until("the last bystanders", lambda: not thread.is_alive())
            finally:
                over.set()
                self.peak_mb = max(self.peak_mb, worker.peak_mb)

    def roomy_worker(self, **settings: int) -> contextlib.AbstractContextManager[CappedWorker]:
        return self._started(ROOMY_CAP_MB, settings)

    @contextlib.contextmanager
    def holding(self, statement: str) -> Iterator[None]:
        """A user's transaction that has run this statement, and commits after the block."""
        with psycopg.connect(os.environ["TROUBLE_DATABASE_URL"]) as other:
            other.execute(statement.encode())
            yield

    def sql(self, statement: str, *params: object) -> list[tuple[Any, ...]]:
        with connection.cursor() as cursor:
            cursor.execute(statement, params or None)
            return [] if cursor.description is None else cursor.fetchall()

    def count(self, task: Task[..., Any], *statuses: str) -> int:
        query = "SELECT status FROM durable_tasks_execution WHERE task_name = %s"
        rows = self.sql(f"SELECT status, count(*) FROM ({query}) own GROUP BY 1", task.name)
        return sum(count for status, count in rows if status in statuses or not statuses)

    def until(self, what: str, condition: Callable[[], object], pause: float = 0.2) -> None:
        while True:
            met = condition()
            if problem := (self._worker and self._worker.problem) or self.bystanders.problem:
                raise WrongOutcome(problem)
            if met:
                return
            if time.monotonic() > self._deadline:
                raise WrongOutcome(f"still waiting for {what} after {self._seconds:.0f} s")
            time.sleep(pause)

    def until_bystander(self, kind: str, is_done: Callable[[], bool]) -> None:
        """Time one more bystander, from now."""
        began = time.monotonic()

        def timed() -> bool:
            done = is_done()
            self.bystanders.note(kind, time.monotonic() - began)
            return done

        self.until(f"the {kind}", timed, pause=0.05)

    def until_count(self, task: Task[..., Any], count: int, *statuses: str) -> None:
        what = f"{count:,} of {task.name} to be {' or '.join(statuses) or 'started'}"
        self.until(what, lambda: self.count(task, *statuses) >= count)

    def until_ended(self, task: Task[..., Any], count: int) -> None:
        self.until_count(task, count, "succeeded", "failed", "cancelled")

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until("a pause to end", lambda: time.monotonic() > end)

    def ending(self, task: Task[..., Any], count: int, result: object = None) -> str:
        """Wait for them to end with this result, or to fail for a limit. Says which it was.

        A long text is compared by its length.
        """
        self.until_ended(task, count)
        endings: Counter[str] = Counter()
        for status, error, length, value in self.sql(_OUTCOMES, task.name):
            if status == "failed" and (limit := _LIMIT.search(error)):
                endings[f"failed naming {limit[0]}"] += 1
            else:
                require(status == "succeeded", f"{task.name} ends well: {status} {error!s:.200}")
                require((length or value) == result, f"{task.name} returns {result}")
                endings[status] += 1
        require(endings.total() == count, f"there are {count:,} of {task.name}")
        return ", ".join(f"{number:,} {ending}" for ending, number in endings.items())

    def statuses(self) -> str:
        return ", ".join(f"{n:,} {task} {status}" for task, status, n in self.sql(_STATUSES))

    @contextlib.contextmanager
    def _started(self, cap_mb: int, settings: dict[str, int]) -> Iterator[CappedWorker]:
        with capped_worker(self._log, cap_mb, settings) as worker:
            self._worker = worker
            # Also for its triggers, since an event that is dispatched sooner starts nothing.
            ready = "SELECT FROM durable_tasks_worker, durable_tasks_trigger WHERE pid = %s"
            try:
                self.until("the worker to start", lambda: self.sql(ready, worker.pid), pause=0.05)
            except WrongOutcome:
                self.peak_mb = max(self.peak_mb, worker.peak_mb)
                raise
            yield worker
        self._worker = None
