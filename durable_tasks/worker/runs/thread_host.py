"""What a run gets from the task thread that it runs on."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from django.core.cache import caches
from django.db import Error as DatabaseError
from django.db import connections as django_connections

from durable_tasks.client.step_info import StepInfo, current_step
from durable_tasks.exceptions import StepTimeout, Suspended
from durable_tasks.replay import announcements, steps
from durable_tasks.replay.host import Host
from durable_tasks.replay.run import run
from durable_tasks.storage.postgres import db
from durable_tasks.storage.rows import Claim
from durable_tasks.storage.writes import Answer, Release, Save, Write
from durable_tasks.values.raised import context_manager, members
from durable_tasks.worker import connections
from durable_tasks.worker.runs.abandoned import AbandonedThreads
from durable_tasks.worker.runs.session_reset import Session
from durable_tasks.worker.runs.writer import Writer
from durable_tasks.worker.service import Presence

logger = logging.getLogger("durable_tasks")


class ThreadHost(Host):
    """Made on its thread, and kept between runs."""

    def __init__(
        self,
        presence: Presence,
        writer: Writer,
        abandoned_threads: AbandonedThreads,
        on_abandoned: Callable[["ThreadHost"], None],
    ) -> None:
        self.connections = [django_connections[alias] for alias in django_connections]
        self.released = False
        # Stuck in a step past its timeout. Another thread has taken this one's place.
        self.abandoned = False
        self._presence = presence
        self._writer = writer
        self._abandoned_threads = abandoned_threads
        self._on_abandoned = on_abandoned
        self.engine_connection = db.connection()
        connections.limit_connecting(self.engine_connection, db.patience_ms() / 1000)
        self._outages = self._count_outages()
        self._sessions = {wrapper.alias: Session(wrapper) for wrapper in self.connections}
        connections.close_with_their_threads()
        # Django keeps these in context variables. Made in a run, each would connect anew for it.
        for alias in caches:
            with suppress(Exception):
                caches[alias]

    def run(self, claim: Claim) -> None:
        """One run, which leaves nothing on this thread for the next."""
        self._claim = claim
        self.drop_broken_connections()
        try:
            run(claim, self)
        finally:
            # Or an idle thread would keep its history in memory.
            del self._claim
            for session in self._sessions.values():
                session.end_run()
            if django_connections.settings.keys() != self._sessions.keys():
                self._close_added_aliases()

    def write(self, write: Write) -> Answer:
        return self._writer.write(write)

    def release(self, release: Release) -> None:
        self.released = True
        if announcements.has_listeners(release):
            announcements.committed(release, self._writer.write(release))
        else:
            self._writer.post(release)

    def write_with(self, work: Callable[[], Save]) -> Answer:
        self.drop_broken_connections()
        db.act_for(self._presence.id)
        return super().write_with(work)

    def wants_back(self, claim: Claim) -> bool:
        return self._presence.stopping.is_set()

    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outside = [wrapper for wrapper in self.connections if not wrapper.in_atomic_block]
        self.drop_broken_connections()
        try:
            value = fn(*args, **kwargs)
        finally:
            left_open = [wrapper for wrapper in outside if connections.left_in_transaction(wrapper)]
            for wrapper in left_open:
                connections.discard(wrapper)
        if left_open:
            raise steps.left_open(step.key, left_open[0].alias)
        return value

    @context_manager
    def time_limit(self, limit: timedelta, overdue: Callable[[], Release]) -> Iterator[None]:
        # A thread cannot be interrupted, so the late attempt is failed from outside and left.
        decided = threading.Lock()
        claim = self._claim
        self._abandoned_threads.refuse_more(claim.task_name)
        step = f"{claim.task_name} {claim.execution_id}: step {current_step().key!r}"

        def abandon() -> None:
            if decided.acquire(blocking=False):
                self.abandoned = True
                self._abandoned_threads.add(self, claim.task_name)
                # Its locks would hold up the next attempt.
                for session in self._sessions.values():
                    session.wrapper.execute_wrappers.insert(0, partial(_log_if_lost, step))
                    session.cut_off()
                self.release(overdue())
                self._on_abandoned(self)

        timer = threading.Timer(min(limit.total_seconds(), threading.TIMEOUT_MAX), abandon)
        timer.daemon = True
        timer.start()
        try:
            yield
        except BaseException as error:
            if self.abandoned and not isinstance(error, StepTimeout):
                logger.warning("%s ran on past its timeout, and then failed.", step, exc_info=True)
            raise
        finally:
            timer.cancel()
            if not decided.acquire(blocking=False):
                timer.join()
                raise Suspended

    def lost_database(self, claim: Claim, error: BaseException) -> bool:
        if not any(isinstance(e, DatabaseError) and db.is_transient(e) for e in members(error)):
            return False
        # Only an outage that the writer meets too is free. That one also holds the next attempt
        # back until it is over; any other needs the task's own backoff.
        self.write(Write(claim))
        return self._count_outages() != self._outages

    def drop_broken_connections(self) -> None:
        engine_connection = self.engine_connection
        if self._outages != self._count_outages() and not engine_connection.in_atomic_block:
            # It may look alive, yet lead nowhere or to a server that is no longer the primary.
            self._outages = self._count_outages()
            connections.discard(engine_connection)
        for wrapper in self.connections:
            if not wrapper.in_atomic_block and connections.is_broken(wrapper):
                connections.discard(wrapper)

    def _close_added_aliases(self) -> None:
        """Those that a run has put into the settings, as with a database for each tenant."""
        # A copy, since another thread may be adding one.
        for alias in set(django_connections.settings) - self._sessions.keys():
            with suppress(Exception):
                if (wrapper := django_connections[alias]).connection is not None:
                    connections.discard(wrapper)

    def _count_outages(self) -> int:
        return self._writer.outages + self._presence.dead_ends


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
