"""Following and steering an execution from outside."""

import asyncio
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from uuid import UUID

from asgiref.sync import sync_to_async

from durable_tasks.client import scope
from durable_tasks.exceptions import (
    ExecutionCancelled,
    ExecutionFailed,
    ExecutionNotFound,
    InvalidValue,
    UsageError,
)
from durable_tasks.parsing import check_flag, show
from durable_tasks.protocol.outcomes import Finished
from durable_tasks.states import ENDED, Status
from durable_tasks.storage import outbox
from durable_tasks.storage.control import cancels, requests, retries
from durable_tasks.storage.executions import progress, reads
from durable_tasks.storage.executions.status import Cancel
from durable_tasks.storage.postgres import db
from durable_tasks.values.codec import decode
from durable_tasks.values.durations import Duration, to_timedelta
from durable_tasks.values.errors import ErrorInfo, clean_text

R_co = TypeVar("R_co", covariant=True)

_MAX_REASON = 2_000


class ExecutionHandle(Generic[R_co]):
    """Stands for one execution. `created` is false unless this very call started it."""

    __slots__ = ("created", "id")

    def __init__(self, id: UUID, *, created: bool = False) -> None:
        self.id = id
        self.created = created

    def __repr__(self) -> str:
        return f"<ExecutionHandle {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExecutionHandle) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    if TYPE_CHECKING:

        def _arrives_as(self) -> Finished[R_co]: ...

    def status(self) -> Status:
        return Status(reads.summary(self.id).status)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the end, and return the task's result or raise why there is none."""
        scope.refuse_in_body(
            "Blocking on result()", "Wait for the handle with ctx.wait_for_any(key, done=handle)."
        )
        pauses = self._pauses(timeout)
        while (summary := self._ended()) is None:
            time.sleep(next(pauses))
        return self._unwrap(summary)

    def cancel(self, reason: str = "", force: bool = False) -> bool:
        """Cancel it; with `force`, without running any more of its code.

        False if it had already succeeded or been cancelled.
        """
        scope.refuse_in_body("cancel()", "Call it in a step.")
        reason, force = check_reason(reason), check_flag(force, "force")
        summary = reads.summary(self.id)
        if summary.status in (Status.SUCCEEDED, Status.CANCELLED):
            return False
        if not _would_stall_others(summary):
            return cancels.cancel(Cancel(self.id, reason, force))
        requests.submit(outbox.cancel_request(self.id, reason, force))
        return True

    def retry(self, force: bool = False) -> None:
        """Let a failed execution go on from where it failed, with fresh attempts."""
        scope.refuse_in_body("retry()", "Call it in a step.")
        force = check_flag(force, "force")
        if _would_stall_others(reads.summary(self.id)):
            retries.check([self.id], force=force)
            requests.submit(outbox.retry_request(self.id, force))
        else:
            retries.retry(self.id, force=force)

    def progress(self) -> dict[str, Any]:
        """All that the execution has reported, the latest value of each field."""
        return {name: decode(value) for name, value in progress.read(self.id).items()}

    def child_counts(self) -> dict[Status, int]:
        """How many of its children have each status. A status that none has is left out."""
        return {Status(status): count for status, count in reads.child_counts(self.id).items()}

    async def astatus(self) -> Status:
        return await sync_to_async(self.status)()

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        pauses = self._pauses(timeout)
        while (summary := await sync_to_async(self._ended)()) is None:
            await asyncio.sleep(next(pauses))
        return self._unwrap(summary)

    async def acancel(self, reason: str = "", force: bool = False) -> bool:
        return await sync_to_async(self.cancel)(reason, force)

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        """Growing pauses between looks, until the time is up."""
        patience = None if timeout is None else to_timedelta(timeout, "timeout").total_seconds()
        started = time.monotonic()

        def pauses() -> Iterator[float]:
            while True:
                waited = time.monotonic() - started
                if patience is not None and waited >= patience:
                    raise TimeoutError(f"Execution {self.id} has not ended within {timeout}.")
                pause = min(max(waited / 10, 0.005), 0.5)
                yield pause if patience is None else min(pause, patience - waited)

        return pauses()

    def _ended(self) -> reads.Summary | None:
        summary = reads.summary(self.id, with_result=True)
        if summary.status in ENDED:
            return summary
        if scope.explain_stall:
            raise UsageError(scope.explain_stall(self.id))
        if summary.uncommitted:
            raise UsageError(
                f"result() could never return: execution {self.id} was started in this "
                "transaction, and no worker sees it before that commits. Call result() after the "
                "atomic block. In a test, use the `durable` fixture and durable.drain()."
            )
        if summary.frozen:
            raise UsageError(
                f"result() could never return: this transaction's snapshot will not show the end "
                f"of execution {self.id}. Call result() outside the atomic block."
            )
        return None

    def _unwrap(self, summary: reads.Summary) -> R_co:
        if summary.status == Status.CANCELLED:
            raise ExecutionCancelled(summary.cancel_reason)
        if summary.result is None:
            error = ErrorInfo.loads(summary.error or "")
            raise ExecutionFailed(error.type, error.message)
        result: R_co = decode(summary.result)
        return result


def _would_stall_others(summary: reads.Summary) -> bool:
    """A lock taken now would last as long as the caller's transaction."""
    return db.in_transaction() and not summary.uncommitted


def check_reason(reason: object) -> str:
    if not isinstance(reason, str):
        raise InvalidValue(f"reason={show(reason)} is not text. Wrap it in str().")
    return clean_text(reason[:_MAX_REASON])


def get_execution(id: UUID | str) -> ExecutionHandle[Any]:
    """The handle of an existing execution."""
    try:
        execution_id = id if isinstance(id, UUID) else UUID(id.strip())
    except (AttributeError, TypeError, ValueError):
        raise ExecutionNotFound(
            f"{show(id)} is not an execution's id. Pass the UUID in handle.id, or its text."
        ) from None
    # A body must get the same on every replay, also once that execution has been pruned.
    if not scope.in_body.get():
        reads.summary(execution_id)
    return ExecutionHandle(execution_id)
