"""The times on a run's messages, which a replay must repeat."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from durable_tasks.contrib.pydantic_ai import internals
from durable_tasks.replay.coroutines.current import current_body


class _Clock:
    def __init__(self, start: datetime) -> None:
        self.time = start

    def read(self) -> datetime:
        return self.time if current_body() else datetime.now(UTC)


_clock: ContextVar[_Clock | None] = ContextVar("durable_tasks.agent_clock", default=None)


@contextmanager
def starting_at(start: datetime) -> Iterator[None]:
    """In the body, time then stands still between the ends of steps."""
    clock = _Clock(start.astimezone(UTC))
    token = _clock.set(clock)
    try:
        with internals.override_now_utc(clock.read):
            yield
    finally:
        _clock.reset(token)


def move_to(time: datetime) -> None:
    if clock := _clock.get():
        clock.time = max(clock.time, time)
