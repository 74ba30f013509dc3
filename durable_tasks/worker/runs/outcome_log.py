"""One log line for each outcome, written once it is committed."""

import logging
from datetime import timedelta

from durable_tasks.states import Kind, Outcome, Status
from durable_tasks.storage.rows import Record
from durable_tasks.storage.waits.changes import is_race, stored_arrivals
from durable_tasks.storage.writes import (
    Answer,
    BackOff,
    Continue,
    Finish,
    HandBack,
    Register,
    Save,
    Signal,
    Write,
)
from durable_tasks.values.durations import humanize
from durable_tasks.values.errors import ErrorInfo

logger = logging.getLogger("durable_tasks")


def log(write: Write, answer: Answer) -> None:
    level = _level(write, answer)
    if level and logger.isEnabledFor(level):
        claim = write.claim
        extra = {"execution_id": claim.execution_id, "task_name": claim.task_name}
        words = _words(write, answer)
        logger.log(level, "%s %s %s", claim.task_name, claim.execution_id, words, extra=extra)


def _level(write: Write, answer: Answer) -> int | None:
    if answer is Signal.FENCED:
        return logging.INFO
    if isinstance(write, Finish):
        return logging.ERROR if write.status is Status.FAILED else logging.INFO
    if isinstance(write, Save):
        return logging.WARNING if write.status is Outcome.FAILED else None
    if isinstance(write, Register):
        race_settled = write.kind is Kind.RACE and isinstance(answer, Record)
        began = answer is Signal.SUSPENDED and write.address not in write.claim.history
        return logging.INFO if began or race_settled else None
    if isinstance(write, HandBack):
        return logging.WARNING if write.crashed else logging.INFO if write.started else None
    return {BackOff: logging.WARNING, Continue: logging.INFO}.get(type(write))


def _words(write: Write, answer: Answer) -> str:
    if answer is Signal.FENCED:
        return "is no longer this worker's: it was cancelled, released or taken over"
    match write:
        case Finish(status=Status.FAILED, error=str(error)):
            return f"failed: {_error(error)}\n{ErrorInfo.loads(error).traceback}".rstrip()
        case Finish(status=status):
            return "succeeded" if status is Status.SUCCEEDED else "was cancelled"
        case Save() as step:
            return f"{_attempt(step)}; it has no attempts left"
        case BackOff(step=Save(status=Outcome.FAILED) as step):
            return _words(step, answer)
        case BackOff(step=Save() as step, delay=delay):
            return f"{_attempt(step)}; next attempt in {humanize(delay)}"
        case BackOff(error=None, delay=delay):
            return f"goes on backing off for {humanize(delay)}"
        case BackOff(error=error, delay=delay):
            failure = f"attempt {write.claim.attempt} failed: {_error(error)}"
            return f"{failure}; next attempt in {humanize(delay)}"
        case Register() as wait:
            return _settled(wait, answer) if isinstance(answer, Record) else _suspended(wait)
        case HandBack(crashed=crashed):
            return "broke off and will run again" if crashed else "was handed back"
    return "continues as new"


def _attempt(step: Save) -> str:
    return f"step {step.address.key!r}, attempt {step.attempts}, failed: {_error(step.error)}"


def _error(stored: str | None) -> str:
    error = ErrorInfo.loads(stored or "")
    return f"{error.type}: {' '.join(error.message.split())[:300]}"


def _suspended(wait: Register) -> str:
    if wait.kind is not Kind.SLEEP:
        names = ", ".join(branch.name for branch in wait.branches[:8])
        return f"waits at {wait.address.key!r}" + (f" for {names}" if is_race(wait.kind) else "")
    until = wait.timeout
    span = f"for {humanize(until)}" if isinstance(until, timedelta) else f"until {until}"
    return f"sleeps at {wait.address.key!r} {span}"


def _settled(wait: Register, record: Record) -> str:
    arrivals = stored_arrivals(record.result)
    outcome = f"won by {arrivals[0]['branch']}" if arrivals else record.status.replace("_", " ")
    return f"race {wait.address.key!r} {outcome}"
