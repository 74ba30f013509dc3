"""Threads for work that goes on beside the bodies. Each is started when there is a job for it."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from durable_tasks.replay.side.host import Job
from durable_tasks.worker.runs.task_thread import TaskThread

logger = logging.getLogger("durable_tasks")

# After this many seconds with nothing to do a thread ends, and its connections with it.
_IDLE_FOR = 60


class SideThreads:
    def __init__(
        self, name: str, size: int, equip: Callable[[Callable[[], None]], TaskThread]
    ) -> None:
        """`equip` makes a new thread's `TaskThread`, given what to call if that is abandoned."""
        self._name = name
        self._size = size
        self._equip = equip
        self._changed = threading.Condition(threading.Lock())
        # By the run that they are for. Runs take turns, so a thousand steps of one delay no other.
        self._jobs: dict[object, deque[Job]] = {}
        self._count = self._idle = self._waiting = 0
        self._is_stopped = False
        self.busy: set[TaskThread] = set()

    @property
    def runs_waiting(self) -> int:
        """How many runs have a job for which no thread is free."""
        return len(self._jobs) if self._waiting > self._idle and self._count >= self._size else 0

    @property
    def is_idle(self) -> bool:
        return not self._jobs and self._idle == self._count

    def submit(self, run: object, job: Job) -> None:
        with self._changed:
            self._jobs.setdefault(run, deque()).append(job)
            self._waiting += 1
            self._changed.notify()
        self.grow()

    def grow(self) -> None:
        """The system may have no thread to give, so this is also called now and then."""
        with self._changed:
            if self._waiting <= self._idle or self._count >= self._size or self._is_stopped:
                return
            self._count += 1
            self._idle += 1
        try:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        except RuntimeError:
            with self._changed:
                self._count -= 1
                self._idle -= 1

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _work(self) -> None:
        thread = self._equip(self._replace)
        while job := self._next():
            self.busy.add(thread)
            try:
                thread.work(job)
            except BaseException:
                logger.exception("A job on a thread of %s broke off.", self._name)
            del job
            self.busy.discard(thread)
            if thread.abandoned:
                break
            with self._changed:
                self._idle += 1
        thread.end()

    def _next(self) -> Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._is_stopped, _IDLE_FOR)
            self._idle -= 1
            if self._is_stopped or not self._jobs:
                self._count -= 1
                return None
            run = next(iter(self._jobs))
            jobs = self._jobs.pop(run)
            if len(jobs) > 1:
                self._jobs[run] = jobs
            self._waiting -= 1
            return jobs.popleft()

    def _replace(self) -> None:
        with self._changed:
            self._count -= 1
        self.grow()
