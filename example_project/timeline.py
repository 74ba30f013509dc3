"""An execution's history in plain words, for the site's pages and the demo."""

import json
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from durable_tasks.models import Execution, Step
from durable_tasks.states import Kind, Outcome
from durable_tasks.values.codec import preview


@dataclass(frozen=True)
class Entry:
    offset: str
    key: str
    status: str
    summary: str


@dataclass(frozen=True)
class Timeline:
    execution: Execution
    entries: list[Entry]


def timeline_of(execution_id: UUID | None) -> Timeline | None:
    """None if the execution has been deleted."""
    execution = Execution.objects.filter(pk=execution_id).first() if execution_id else None
    if execution is None:
        return None
    steps = sorted(execution.steps.order_by("pk"), key=_moment)
    maps = {step.key for step in steps if step.kind == Kind.MAP}
    entries = [
        Entry(
            _offset(execution.created_at, _moment(step)),
            step.key,
            step.status,
            _summary(step, maps),
        )
        for step in steps
    ]
    return Timeline(execution, entries)


def _moment(step: Step) -> datetime:
    return step.finished_at or step.created_at


def _offset(start: datetime, moment: datetime) -> str:
    seconds = (moment - start).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"+{seconds / size:.1f}{unit}"
    return f"+{seconds:.2f}s"


def _summary(step: Step, maps: set[str]) -> str:
    value = preview(step.result, max_length=100) if step.result else "None"
    match step.kind, step.status:
        case Kind.SUBSCRIBE | Kind.LISTEN, _:
            return "Started listening"
        case Kind.MAP, Outcome.SUCCEEDED:
            return "Fanned out to children"
        case Kind.EVENT, _ if step.key in maps:
            return "Every child has ended"
        case Kind.NOW, _:
            return "Read the clock"
        case Kind.TIMER, _:
            return "Timer set"
        case Kind.WAIT | Kind.WAIT_FOR_SOME, Outcome.OPEN:
            return "Waiting"
        case Kind.WAIT | Kind.WAIT_FOR_SOME, Outcome.SUCCEEDED:
            return "Wait over"
        case _, Outcome.CANCELLED:
            return "Cancelled here"
        case Kind.EVENT, _:
            return f"Received {value}"
        case Kind.STEP, Outcome.SUCCEEDED:
            return "Step done" if value == "None" else f"Step returned {value}"
        case Kind.STEP, Outcome.OPEN:
            return f"Step will be retried after attempt {step.attempts}"
        case Kind.RACE, Outcome.OPEN:
            return "Race open: waiting for its first event, or the timeout"
        case Kind.RACE, Outcome.SUCCEEDED:
            return f"Race won by {json.loads(step.result or '[]')[0]['branch']}"
        case Kind.RACE, Outcome.TIMED_OUT:
            return "Race won by the timeout"
    return f"{step.get_kind_display()}: {step.get_status_display().lower()}"
