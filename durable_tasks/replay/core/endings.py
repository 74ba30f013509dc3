"""What becomes of an execution whose body has returned or raised."""

from collections.abc import Sequence
from typing import Any

from durable_tasks.exceptions import Cancelled, RecordedOutcome
from durable_tasks.protocol.commands import BackOff, EndRun, Finish
from durable_tasks.replay.core.calls import Call
from durable_tasks.replay.core.failures import cancelled_because_of
from durable_tasks.replay.core.replay import Replay
from durable_tasks.states import Status
from durable_tasks.values.codec import encode
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.raised import leaves
from durable_tasks.values.retry import Retry


def after_return(replay: Replay, value: Any) -> EndRun:
    if replay.cancelled:
        return _for_good(replay, Status.CANCELLED)
    return _for_good(replay, Status.SUCCEEDED, encode(value, "result"))


def _for_good(replay: Replay, status: Status, result: str | None = None) -> Finish:
    listens, leaves_open = replay.may_listen, replay.leaves_open
    return Finish(replay.claim, status, result, may_listen=listens, leaves_calls_open=leaves_open)


def after_error(
    replay: Replay, retry: Retry, error: BaseException, side_by_side: Sequence[Call] | None = None
) -> EndRun:
    """`side_by_side` holds the calls whose outcome the body has cancelled or not waited for."""
    claim, raised = replay.claim, leaves(error)
    if all(isinstance(each, Cancelled) for each in raised):
        return _for_good(replay, Status.CANCELLED)
    has_history = replay.calls or claim.history or claim.continuation
    if replay.owes_cancel and not has_history:
        # It never gets to a call that could raise Cancelled, and has done nothing to undo.
        return Finish(claim, Status.CANCELLED)
    plan = None if side_by_side is None else replay.failures.plan(error, side_by_side)
    why = ErrorInfo.of(error)
    described = why.dumps(retry=plan) if plan else why.dumps()
    if recorded := [each for each in raised if isinstance(each, RecordedOutcome)]:
        # Of several, the last: `retry()` refuses to clear one that other calls have followed.
        last = max(recorded, key=lambda outcome: outcome._record_id or 0)
        return Finish(claim, Status.FAILED, error=described, failed_step_id=last._record_id)
    delay = retry.delay_after(claim.attempt, error)
    if delay is None:
        return Finish(claim, Status.FAILED, error=described)
    reopen = cancelled_because_of(error, side_by_side or ())
    return BackOff(claim, delay, error=why.dumps(), reopen=reopen)
