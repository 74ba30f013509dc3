"""Drives one run on a task thread. Its commands go to the writer."""

import logging
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import Error as DatabaseError

from durable_tasks.client.step_info import StepInfo, current_step
from durable_tasks.exceptions import StepTimeout, Suspended
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import Command, Confirm, EndRun, Reply, Save
from durable_tasks.protocol.records import Record
from durable_tasks.replay import announcements
from durable_tasks.replay.core import steps
from durable_tasks.replay.driver import Driver
from durable_tasks.replay.run import run
from durable_tasks.storage.postgres import db
from durable_tasks.values.raised import context_manager, members
from durable_tasks.worker import connections
from durable_tasks.worker.runs.abandoned import AbandonedThreads
from durable_tasks.worker.runs.task_thread import TaskThread

logger = logging.getLogger("durable_tasks")


class WorkerDriver(Driver):
    def __init__(
        self,
        claim: Claim,
        thread: TaskThread,
        abandoned_threads: AbandonedThreads,
        on_abandoned: Callable[[TaskThread], None],
    ) -> None:
        super().__init__(claim, thread.connections)
        self.has_ended = False
        self._thread = thread
        self._abandoned_threads = abandoned_threads
        self._on_abandoned = on_abandoned

    def run(self) -> None:
        self._thread.drop_broken_connections()
        try:
            run(self)
        finally:
            self._thread.clean_up()

    def execute(self, command: Command) -> Record | Reply:
        return self._thread.writer.execute(command)

    def end_run(self, end: EndRun) -> None:
        self.has_ended = True
        if announcements.has_receivers(end):
            announcements.committed(end, self.execute(end))
        else:
            self._thread.writer.post(end)

    def execute_with(self, work: Callable[[], Save]) -> Record | Reply:
        self._thread.drop_broken_connections()
        db.act_for(self._thread.presence.id)
        return super().execute_with(work)

    def wants_back(self) -> bool:
        return self._thread.presence.stopping.is_set()

    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outside = [wrapper for wrapper in self.connections if not wrapper.in_atomic_block]
        self._thread.drop_broken_connections()
        try:
            value = fn(*args, **kwargs)
        finally:
            left_open = [*filter(connections.left_in_transaction, outside)]
            for wrapper in left_open:
                connections.discard(wrapper)
        if left_open:
            raise steps.left_open(step.key, left_open[0].alias)
        return value

    @context_manager
    def time_limit(self, limit: timedelta, overdue: Callable[[], EndRun]) -> Iterator[None]:
        # A thread cannot be interrupted, so the late attempt is failed from outside and left.
        decided = threading.Lock()
        claim, thread = self.claim, self._thread
        self._abandoned_threads.refuse_more(claim.task_name)
        step = f"{claim.task_name} {claim.execution_id}: step {current_step().key!r}"

        def abandon() -> None:
            if decided.acquire(blocking=False):
                thread.abandoned = True
                self._abandoned_threads.add(thread, claim.task_name)
                # Its locks would hold up the next attempt.
                for session in thread.sessions.values():
                    session.wrapper.execute_wrappers.insert(0, partial(_log_if_lost, step))
                    session.cut_off()
                self.end_run(overdue())
                self._on_abandoned(thread)

        timer = threading.Timer(min(limit.total_seconds(), threading.TIMEOUT_MAX), abandon)
        timer.daemon = True
        timer.start()
        try:
            yield
        except BaseException as error:
            if thread.abandoned and not isinstance(error, StepTimeout):
                logger.warning("%s ran on past its timeout, and then failed.", step, exc_info=True)
            raise
        finally:
            timer.cancel()
            if not decided.acquire(blocking=False):
                timer.join()
                raise Suspended

    def lost_database(self, error: BaseException) -> bool:
        if not any(isinstance(e, DatabaseError) and db.is_transient(e) for e in members(error)):
            return False
        # Only an outage that the writer meets too is free. That one also holds the next attempt
        # back until it is over; any other needs the task's own backoff.
        self.execute(Confirm(self.claim))
        return self._thread.missed_an_outage


def _log_if_lost(step: str, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
    """The step may well catch the error, and then nobody would know."""
    try:
        return execute(sql, *rest)
    except DatabaseError as error:
        if db.is_transient(error):
            logger.warning(
                "%s lost a statement, since its timeout had closed its connection: %.200s",
                step,
                sql,
            )
        raise
