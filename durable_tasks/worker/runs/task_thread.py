"""What a task thread keeps between runs: its connections, which each run leaves clean."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from django.core.cache import caches
from django.db import connections as django_connections

from durable_tasks.storage.postgres import db, dedicated
from durable_tasks.worker import connections
from durable_tasks.worker.runs.abandoned import AbandonedThreads
from durable_tasks.worker.runs.session_reset import Session
from durable_tasks.worker.runs.writer import Writer
from durable_tasks.worker.service import Presence

T = TypeVar("T")

_local = threading.local()


def current() -> "TaskThread":
    thread: TaskThread = _local.thread
    return thread


class TaskThread:
    """Made on its thread. `replace` finds another in its place."""

    def __init__(
        self,
        presence: Presence,
        writer: Writer,
        abandoned_threads: AbandonedThreads,
        replace: Callable[[], None],
    ) -> None:
        _local.thread = self
        self.presence = presence
        self.writer = writer
        self.replace = replace
        self._abandoned_threads = abandoned_threads
        # The server-side cursors that its present job has made.
        self._cursors: WeakSet[Any] = WeakSet()
        self.connections = [django_connections[alias] for alias in django_connections]
        self.engine_connection = db.connection()
        self.sessions = {wrapper.alias: Session(wrapper) for wrapper in self.connections}
        for wrapper in self.connections:
            vars(wrapper)["chunked_cursor"] = partial(_noted, self._cursors, wrapper.chunked_cursor)
        # Stuck in a step past its timeout. Another thread has taken this one's place.
        self.abandoned = False
        self._outages = self._count_outages()
        dedicated.limit_connecting(self.engine_connection, db.patience_ms() / 1000)
        connections.close_with_their_threads()
        # Django keeps these in context variables. Made in a run, each would connect anew for it.
        for alias in caches:
            with suppress(Exception):
                caches[alias]

    @property
    def missed_an_outage(self) -> bool:
        """Whether the worker has met one since this thread last replaced its connection."""
        return self._outages != self._count_outages()

    @property
    def is_in_the_middle(self) -> bool:
        """Whether its present job has a transaction or a server-side cursor to lose."""
        in_transaction = any(map(connections.left_in_transaction, self.connections))
        return in_transaction or not all(getattr(x, "closed", False) for x in self._cursors)

    def work(self, job: Callable[[], T]) -> T:
        self.drop_broken_connections()
        self._cursors.clear()
        try:
            return job()
        finally:
            self._clean_up()

    def end(self) -> None:
        self._abandoned_threads.remove(self)
        self.close_connections()

    def _clean_up(self) -> None:
        for session in self.sessions.values():
            session.end_run()
        if django_connections.settings.keys() != self.sessions.keys():
            self._close_added_aliases()

    def close_connections(self) -> None:
        for wrapper in self.connections:
            connections.discard(wrapper)

    def drop_broken_connections(self) -> None:
        engine_connection = self.engine_connection
        if self.missed_an_outage and not engine_connection.in_atomic_block:
            # It may look alive, yet lead nowhere or to a server that is no longer the primary.
            self._outages = self._count_outages()
            connections.discard(engine_connection)
        for wrapper in self.connections:
            if not wrapper.in_atomic_block and connections.is_broken(wrapper):
                connections.discard(wrapper)

    def _close_added_aliases(self) -> None:
        """Those that a run has put into the settings, as with a database for each tenant."""
        # A copy, since another thread may be adding one.
        for alias in set(django_connections.settings) - self.sessions.keys():
            with suppress(Exception):
                if (wrapper := django_connections[alias]).connection is not None:
                    connections.discard(wrapper)

    def _count_outages(self) -> int:
        return self.writer.outages + self.presence.dead_ends


def _noted(made: WeakSet[T], make: Callable[[], T]) -> T:
    made.add(new := make())
    return new
