"""What one run of an agent keeps in the body, so that a replay of it goes alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic_ai.durable_exec import replay_scope

from durable_tasks.contrib.pydantic_ai import internals
from durable_tasks.replay.coroutines.current import current_body


@dataclass
class _State:
    # For the messages. It stands still between the ends of steps.
    time: datetime
    # Whether an earlier run of the body ran the last step, and has reported its span.
    was_replayed: bool = False
    patches: dict[str, bool] = field(default_factory=dict)

    def now(self) -> datetime:
        return self.time if current_body() else datetime.now(UTC)

    def is_replaying(self) -> bool:
        return self.was_replayed and current_body() is not None


_state: ContextVar[_State | None] = ContextVar("durable_tasks.agent_run", default=None)


@contextmanager
def starting_at(start: datetime) -> Iterator[None]:
    state = _State(start.astimezone(UTC))
    token = _state.set(state)
    try:
        with internals.override_now_utc(state.now), replay_scope(is_replaying=state.is_replaying):
            yield
    finally:
        _state.reset(token)


def step_ended(at: datetime | None, *, was_replayed: bool) -> None:
    if state := _state.get():
        state.time, state.was_replayed = max(state.time, at or state.time), was_replayed


def patches() -> dict[str, bool]:
    """The answers that the run has had, which must not change within it."""
    return state.patches if (state := _state.get()) else {}
