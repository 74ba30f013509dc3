"""Waiting from outside for something that a worker does."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar
from uuid import UUID

from asgiref.sync import sync_to_async

from durable_tasks.client import scope
from durable_tasks.exceptions import UsageError
from durable_tasks.values.durations import Duration, to_timedelta

T = TypeVar("T")

_LONGEST_PAUSE = 0.5


class Poll(NamedTuple):
    timeout: Duration | None
    # What a `TimeoutError` says before "within 5s".
    complaint: str
    shortest_pause: float

    def until(self, look: Callable[[], T | None]) -> T:
        pauses = self._pauses()
        while (found := look()) is None:
            time.sleep(next(pauses))
        return found

    async def auntil(self, look: Callable[[], T | None]) -> T:
        pauses = self._pauses()
        while (found := await sync_to_async(look)()) is None:
            await asyncio.sleep(next(pauses))
        return found

    def _pauses(self) -> Iterator[float]:
        """Growing pauses between looks, until the time is up."""
        timeout, started = self.timeout, time.monotonic()
        patience = None if timeout is None else to_timedelta(timeout, "timeout").total_seconds()

        def pauses() -> Iterator[float]:
            while True:
                waited = time.monotonic() - started
                if patience is not None and waited >= patience:
                    raise TimeoutError(f"{self.complaint} within {timeout}.")
                pause = min(max(waited / 10, self.shortest_pause), _LONGEST_PAUSE)
                yield pause if patience is None else min(pause, patience - waited)

        return pauses()


class Seen(Protocol):
    @property
    def uncommitted(self) -> bool: ...
    @property
    def frozen(self) -> bool: ...


def refuse_to_stall(execution_id: UUID, seen: Seen, *, made: str, awaited: str) -> None:
    """Raise `UsageError` if no later look could show what is `awaited`."""
    if scope.explain_stall:
        raise UsageError(scope.explain_stall(execution_id))
    if seen.uncommitted:
        raise UsageError(
            f"result() could never return: {made} in this transaction, and no worker sees it "
            "before that commits. Call result() after the atomic block. In a test, use the "
            "`durable` fixture and durable.drain()."
        )
    if seen.frozen:
        raise UsageError(
            f"result() could never return: this transaction's snapshot will not show {awaited}. "
            "Call result() outside the atomic block."
        )
