"""Sending the signals. Receivers run on the task's thread, and cannot fail its execution."""

from datetime import timedelta
from typing import Any

from django.dispatch import Signal

from durable_tasks import signals
from durable_tasks.client import scope
from durable_tasks.states import Kind, Outcome
from durable_tasks.storage import writes
from durable_tasks.storage.rows import Claim, Record
from durable_tasks.storage.waits.changes import stored_arrivals
from durable_tasks.values.errors import ErrorInfo


def started(claim: Claim) -> None:
    if claim.is_first and signals.execution_started.receivers:
        _send(signals.execution_started, claim)


def wait_ended(claim: Claim, key: str, record: Record) -> None:
    if signals._wait_ended.receivers:
        winners = _winners(record)
        facts = {"key": key, "kind": record.kind, "began": record.created_at, "winners": winners}
        _send(signals._wait_ended, claim, **facts)


def has_listeners(release: writes.Release) -> bool:
    """Whether the run should wait for this commit, in order to announce it."""
    signal = (
        signals.step_finished if type(release) is writes.BackOff else signals.execution_finished
    )
    return bool(signal.receivers)


def committed(write: writes.Write, answer: writes.Answer) -> None:
    if answer is writes.Signal.FENCED or answer is writes.Signal.CANCEL:
        return
    if isinstance(write, writes.BackOff) and write.step:
        write = write.step
    match write:
        case writes.Save(kind=Kind.STEP) if signals.step_finished.receivers:
            _step_finished(write)
        case writes.Finish() if signals.execution_finished.receivers:
            _send(
                signals.execution_finished,
                write.claim,
                status=write.status,
                error=_error(write.error),
            )
        case writes.Register(kind=Kind.RACE) if signals.race_settled.receivers:
            if isinstance(answer, Record) and (winners := _winners(answer)):
                _send(signals.race_settled, write.claim, key=write.address.key, winner=winners[0])


def _winners(wait: Record) -> list[str]:
    arrived = [arrival["branch"] for arrival in stored_arrivals(wait.result)]
    return [*arrived, "timeout"] if wait.status == Outcome.TIMED_OUT else arrived


def _step_finished(attempt: writes.Save) -> None:
    _send(
        signals.step_finished,
        attempt.claim,
        key=attempt.address.key,
        status="succeeded" if attempt.status is Outcome.SUCCEEDED else "failed",
        attempt=attempt.attempts,
        error=_error(attempt.error),
        duration=timedelta(seconds=attempt.elapsed),
    )


def _error(stored: str | None) -> ErrorInfo | None:
    return ErrorInfo.loads(stored) if stored else None


def _send(signal: Signal, claim: Claim, **facts: Any) -> None:
    # A receiver is not replayed, so it may start tasks and emit events.
    token = scope.in_body.set(False)
    try:
        claim.info._send(signal, **facts)
    finally:
        scope.in_body.reset(token)
