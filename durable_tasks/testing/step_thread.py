"""An attempt of a plain step that runs beside the body, so that it can be left half way.

It has a thread only for the sake of its stack. That thread and the test's take turns, and never
run at once, so they can share the test's connections and the order is the same on every run.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, Protocol

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from durable_tasks.exceptions import Suspended
from durable_tasks.replay.core.steps import too_late
from durable_tasks.replay.side.host import Job
from durable_tasks.testing.alarm import cancel_queries
from durable_tasks.testing.patience import TICK, real_time
from durable_tasks.values.raised import context_manager

# How many ticks a step gets to notice that its time is up, and then to unwind once it is cut off.
_GRACE = 5
# The most that it gets to unwind in while it has a statement or a transaction to end.
_LONGEST_UNWIND = 250


class Sharer(Protocol):
    """The run whose connections it shares."""

    connections: Sequence[BaseDatabaseWrapper]

    def in_transaction(self) -> bool: ...
    def in_own_statement(self) -> bool: ...


class StepThread(threading.Thread):
    def __init__(self, job: Job, run: Sharer) -> None:
        super().__init__(name="durable-kit-step", daemon=True)
        self._job = job
        self._run = run
        self._its_turn, self._our_turn = threading.Semaphore(0), threading.Semaphore(0)
        self._has_ended = self._is_in_statement = self._has_timed_out = False
        self._limit: tuple[float, Callable[[], None]] | None = None
        self._limit_lock = threading.Lock()
        # From then on it raises at whatever it asks of the kit or the database.
        self.is_cut_off = False
        # It was stuck, and no longer has a claim to the connections.
        self.is_left_behind = False

    # For the test's thread.

    @property
    def wants_a_turn(self) -> bool:
        return not (self._has_ended or self.is_left_behind)

    def take_turn(self, on_tick: Callable[[], None]) -> None:
        """Let it run until it gives way or ends. If `on_tick` raises, it is cut off."""
        self._check_limit()
        if self.ident is None:
            for connection in self._run.connections:
                connection.inc_thread_sharing()
            self.start()
        self._its_turn.release()
        ticks_late = 0
        try:
            while not self._our_turn.acquire(timeout=TICK):
                self._check_limit()
                ticks_late += self._has_timed_out or self.is_cut_off
                if ticks_late > _GRACE and self._cut_off():
                    break
                on_tick()
        except BaseException:
            self.is_left_behind = not self._cut_off() or self.is_left_behind
            raise
        finally:
            if self._has_ended:
                self.join()
            if not self.wants_a_turn:
                for connection in self._run.connections:
                    connection.dec_thread_sharing()

    def _check_limit(self) -> None:
        with self._limit_lock:
            if self._limit and real_time() > self._limit[0]:
                (_, overdue), self._limit, self._has_timed_out = self._limit, None, True
                overdue()

    def _cut_off(self) -> bool:
        """Take the turn back. False if it is stuck in the middle of using a connection."""
        self.is_cut_off, run = True, self._run
        ticks_idle = 0
        for _ in range(_LONGEST_UNWIND):
            if self._our_turn.acquire(timeout=TICK):
                return True
            if self._is_in_statement and not run.in_own_statement():
                cancel_queries()
            ticks_idle += not (
                self._is_in_statement or run.in_own_statement() or run.in_transaction()
            )
            if ticks_idle == _GRACE:
                self.is_left_behind = True
                return True
        return False

    # For its own.

    def run(self) -> None:
        self._its_turn.acquire()
        try:
            for connection in self._run.connections:
                connections[connection.alias] = connection
            self._job()
        finally:
            self._has_ended = True
            self._our_turn.release()

    def give_way(self) -> None:
        """Not in a transaction, which the other threads' statements would become part of."""
        if not self.is_cut_off and not self._run.in_transaction():
            self._our_turn.release()
            self._its_turn.acquire()
        if self.is_cut_off:
            raise Suspended

    @context_manager
    def time_limit(self, limit: timedelta, overdue: Callable[[], None]) -> Iterator[None]:
        """As on a worker: the failure is stored from outside, and the step is only told."""
        deadline = real_time() + limit.total_seconds()
        self._limit = deadline, overdue
        try:
            yield
        except Exception:
            if not self._has_timed_out:
                raise
        finally:
            with self._limit_lock:
                self._limit = None
        if self._has_timed_out:
            raise Suspended
        if real_time() > deadline:
            raise too_late(limit)


def current() -> StepThread | None:
    thread = threading.current_thread()
    return thread if isinstance(thread, StepThread) else None


def watch_statement(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
    """Keeps a step that has been cut off from the connection, once it has rolled back."""
    if (thread := current()) is None:
        return execute(sql, *rest)
    may_go_on = not thread.is_cut_off or thread._run.in_own_statement() or "SAVEPOINT" in str(sql)
    if thread.is_left_behind or not may_go_on:
        raise Suspended
    thread._is_in_statement = True
    try:
        return execute(sql, *rest)
    finally:
        thread._is_in_statement = False
