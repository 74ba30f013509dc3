"""Interrupting a step in the test's own thread, which cannot be left behind."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from traceback import walk_stack
from types import FrameType

import psycopg
from django.db import connections
from psycopg.pq import TransactionStatus

from durable_tasks.values.raised import context_manager

_ACTIVE = TransactionStatus.ACTIVE

_SOON = 0.01
# For a step that caught the first alarm and carried on.
_AGAIN_AFTER = 1.0
# Longer than any test, and within what the system's timer takes.
_LONGEST = 1e8

# An exception out of the middle of these could leave the test's connection unusable.
_DELICATE = ("psycopg", "django.db.transaction", "durable_tasks.testing.autocommit")


class Interrupted(BaseException):
    """Not an `Exception`, so that a step's own error handling lets it pass."""


class Alarm:
    def __init__(self, seconds: float, kit_is_busy: Callable[[], bool]) -> None:
        self._seconds = seconds
        self._kit_is_busy = kit_is_busy
        self._started = time.monotonic()
        self._rung = False

    @property
    def overdue(self) -> bool:
        # Under freezegun the monotonic clock stands still, and the signal does not.
        return self._rung or time.monotonic() - self._started > self._seconds

    @context_manager
    def set(self) -> Iterator[None]:
        """Interrupt the block, where signals allow it: on the main thread, not on Windows."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if not on_main_thread or not hasattr(signal, "setitimer"):
            yield
            return

        # The test runner may have a timer of its own. If that is due first, it is left alone.
        remaining, interval = signal.getitimer(signal.ITIMER_REAL)
        if 0 < remaining <= self._seconds:
            yield
            return

        handler = signal.signal(signal.SIGALRM, self._ring)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, min(self._seconds, _LONGEST))
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        finally:
            # Apart from the block above, which the alarm may still break into.
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
            if remaining:
                spent = max(time.monotonic() - self._started, 0)
                signal.setitimer(signal.ITIMER_REAL, max(remaining - spent, _SOON), interval)

    def _ring(self, _: int, frame: FrameType | None) -> None:
        self._rung = True
        if not self._kit_is_busy():
            modules = [caller.f_globals.get("__name__", "") for caller, _ in walk_stack(frame)]
            if not any(module.startswith(_DELICATE) for module in modules):
                signal.setitimer(signal.ITIMER_REAL, _AGAIN_AFTER)
                raise Interrupted
            cancel_queries()
        signal.setitimer(signal.ITIMER_REAL, _SOON)


def cancel_queries() -> None:
    for raw in [wrapper.connection for wrapper in connections.all(initialized_only=True)]:
        if isinstance(raw, psycopg.Connection) and raw.pgconn.transaction_status == _ACTIVE:
            raw.cancel()
