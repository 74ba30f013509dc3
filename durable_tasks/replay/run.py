"""One pass of a task's body, from its claim to the write that gives the claim up."""

import logging
from contextvars import copy_context
from typing import Any

from durable_tasks.client import middleware, registry, scope
from durable_tasks.client.task import Task
from durable_tasks.exceptions import Cancelled, RecordedOutcome, Suspended
from durable_tasks.replay import announcements
from durable_tasks.replay.context import Context
from durable_tasks.replay.host import Host
from durable_tasks.replay.journal import Journal
from durable_tasks.states import Cancellation, Status
from durable_tasks.storage.rows import Claim
from durable_tasks.storage.writes import BackOff, Finish, HandBack, Load, Release, Signal
from durable_tasks.values.codec import decode_arguments, encode
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.raised import leaves

logger = logging.getLogger("durable_tasks")

# Longer than a claim normally waits for a thread, in seconds.
_FRESH_ENOUGH_TO_START = 0.5


def run(claim: Claim, host: Host) -> None:
    """Run the body until it ends or suspends. What it sets in context variables ends with it."""
    copy_context().run(_run, claim, host)


def _run(claim: Claim, host: Host) -> None:
    if not claim.is_loaded and host.write(Load(claim)) is not Signal.DONE:
        return
    task = registry.get(claim.task_name)
    journal = Journal(claim, host)
    release: Release | None = None
    try:
        journal.confirm(_FRESH_ENOUGH_TO_START)
        if claim.is_first and claim.cancellation == Cancellation.REQUESTED:
            # Cancelled while it waited for a thread, so it never ran.
            raise Cancelled
        with middleware.around_run(claim):
            announcements.started(claim)
            value = _call_body(journal, task)
        if journal.stopped:
            _warn_of_ignored(claim, "returned")
        elif journal.cancelled:
            release = Finish(claim, Status.CANCELLED)
        else:
            release = Finish(claim, Status.SUCCEEDED, encode(value, "result"))
    except BaseException as error:
        if host.owns(error):
            raise
        if not journal.stopped:
            release = _after_error(journal, task, error)
        elif not all(isinstance(each, Suspended) for each in leaves(error)):
            _warn_of_ignored(claim, f"raised {type(error).__name__}")
    finally:
        journal.stopped = True
    if release:
        host.release(release)


def _call_body(journal: Journal, task: Task[..., Any]) -> Any:
    args, kwargs = decode_arguments(journal.claim.arguments)
    token = scope.in_body.set(True)
    try:
        return task.func(Context(journal, task), *args, **kwargs)
    finally:
        scope.in_body.reset(token)


def _after_error(journal: Journal, task: Task[..., Any], error: BaseException) -> Release:
    claim, raised = journal.claim, leaves(error)
    if all(isinstance(each, Cancelled) for each in raised):
        return Finish(claim, Status.CANCELLED)
    if journal.host.lost_database(claim, error):
        return HandBack(claim)
    has_history = journal.calls or claim.history or claim.continuation
    if claim.cancellation == Cancellation.REQUESTED and not has_history:
        # It never gets to a call that could raise Cancelled, and has done nothing to undo.
        return Finish(claim, Status.CANCELLED)
    described = ErrorInfo.of(error).dumps()
    if recorded := [each for each in raised if isinstance(each, RecordedOutcome)]:
        # Of several, the last: `retry()` refuses to clear one that other calls have followed.
        last = max(recorded, key=lambda outcome: outcome._record_id or 0)
        return Finish(claim, Status.FAILED, error=described, failed_step_id=last._record_id)
    delay = task.retry.delay_after(claim.attempt, error)
    if delay is None:
        return Finish(claim, Status.FAILED, error=described)
    return BackOff(claim, delay, error=described)


def _warn_of_ignored(claim: Claim, what: str) -> None:
    logger.warning(
        "%s %s: the body %s after it was suspended, which is ignored. "
        "Let BaseException pass, and do not return from a finally block.",
        claim.task_name,
        claim.execution_id,
        what,
    )
