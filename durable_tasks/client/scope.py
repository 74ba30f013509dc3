"""Where the calling code is running, so that a call in the wrong place can say so."""

from collections.abc import Callable
from contextvars import ContextVar
from uuid import UUID

from durable_tasks.exceptions import UsageError

# True in a task's body, but not in its steps.
in_body: ContextVar[bool] = ContextVar("durable_tasks.in_body", default=False)

# True inside `ctx.shield()`, and in the coroutines that were created there.
shielded: ContextVar[bool] = ContextVar("durable_tasks.shielded", default=False)

# Set by the test kit, under which nothing runs while a caller waits: why an execution is live.
explain_stall: Callable[[UUID], str] | None = None


def refuse_in_body(call: str, fix: str) -> None:
    if in_body.get():
        raise UsageError(f"{call} in a task's body would happen again on every replay. {fix}")
