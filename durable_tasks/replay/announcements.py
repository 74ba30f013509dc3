"""Sending the signals. Receivers run on the task's thread, and cannot fail its execution."""

from datetime import timedelta
from typing import Any

from django.dispatch import Signal

from durable_tasks import signals
from durable_tasks.client import scope
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import BackOff, Command, EndRun, Finish, Reply, SaveStep
from durable_tasks.protocol.records import RaceRecord, Record, WaitRecord
from durable_tasks.states import Outcome
from durable_tasks.values.errors import ErrorInfo


def started(claim: Claim) -> None:
    if claim.is_first and signals.execution_started.receivers:
        _send(signals.execution_started, claim)


def wait_ended(claim: Claim, key: str, record: WaitRecord) -> None:
    if record.status == Outcome.CANCELLED:
        return
    is_race = isinstance(record, RaceRecord)
    if is_race and signals.race_settled.receivers and (winners := _winners(record)):
        _send(signals.race_settled, claim, key=key, winner=winners[0])
    if signals._wait_ended.receivers:
        facts = {"key": key, "kind": record.kind, "began": record.created_at}
        _send(signals._wait_ended, claim, winners=_winners(record), **facts)


def has_receivers(end: EndRun) -> bool:
    """Whether the run should wait for this commit, in order to announce it."""
    signal = signals.step_finished if type(end) is BackOff else signals.execution_finished
    return bool(signal.receivers)


def committed(command: Command, reply: Record | Reply) -> None:
    if reply is Reply.FENCED:
        return
    if isinstance(command, BackOff) and command.step:
        command = command.step
    if isinstance(command, SaveStep) and signals.step_finished.receivers:
        _send(
            signals.step_finished,
            command.claim,
            key=command.address.key,
            status="succeeded" if command.record.status == Outcome.SUCCEEDED else "failed",
            attempt=command.record.attempts,
            error=command.record.failure,
            duration=timedelta(seconds=command.elapsed),
        )
    elif isinstance(command, Finish) and signals.execution_finished.receivers:
        error = ErrorInfo.loads(command.error) if command.error else None
        _send(signals.execution_finished, command.claim, status=command.status, error=error)


def _winners(wait: WaitRecord) -> list[str]:
    arrived = [result.branch for result in wait.results]
    return [*arrived, "timeout"] if wait.status == Outcome.TIMED_OUT else arrived


def _send(signal: Signal, claim: Claim, **facts: Any) -> None:
    # A receiver is not replayed, so it may start tasks and emit events.
    token = scope.in_body.set(False)
    try:
        claim.info._send(signal, **facts)
    finally:
        scope.in_body.reset(token)
