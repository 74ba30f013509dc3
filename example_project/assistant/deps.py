from dataclasses import dataclass

from durable_tasks import AsyncContext


@dataclass(frozen=True)
class Deps:
    turn_id: int
    # For what runs in the body. A tool is a step, and cannot use it.
    ctx: AsyncContext
