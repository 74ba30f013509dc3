"""For a library that an async body calls, and that cannot be handed `ctx`."""

import json
from contextvars import ContextVar
from typing import NamedTuple
from uuid import UUID, uuid5

from durable_tasks.client import scope
from durable_tasks.replay.awaited import AsyncContext
from durable_tasks.replay.core.replay import Replay
from durable_tasks.values.retry import Retry


class RunningBody(NamedTuple):
    ctx: AsyncContext
    # The task's, which a step follows unless it has its own.
    retry: Retry
    replay: Replay

    def new_id(self, key: str) -> UUID:
        """The same on every replay, and unlike any other. It stores nothing."""
        claim, occurrence = self.replay.claim, self.replay.next_address(key).occurrence
        return uuid5(claim.execution_id, json.dumps(["id", claim.continuation, key, occurrence]))


running: ContextVar[RunningBody | None] = ContextVar("durable_tasks.async_body", default=None)


def current_body() -> RunningBody | None:
    """None in a step, though that has inherited the body's context variables."""
    return running.get() if scope.in_body.get() else None
