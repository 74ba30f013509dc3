"""An execution's records, read as what happened."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from durable_tasks.insight import reading, stored
from durable_tasks.insight.execution import branches, reasons
from durable_tasks.insight.execution.branches import Branch
from durable_tasks.insight.stored import Phrase
from durable_tasks.models import Step
from durable_tasks.states import Kind, Outcome
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.previews import short_name

# Next to a child or a subscription, "succeeded" would read as that one's own outcome.
_ONCE_MADE: dict[str, str] = {
    Kind.SUBSCRIBE: "opened",
    Kind.LISTEN: "opened",
    Kind.TIMER: "set",
    Kind.CHILD: "started",
    Kind.MAP: "started",
    Kind.CANCEL: "requested",
    Kind.EVENT: "received",
    Kind.RACE: "settled",
}


@dataclass(frozen=True)
class Entry:
    step: Step
    summary: Phrase | None = None
    error: ErrorInfo | None = None
    branches: Sequence[Branch] = ()
    branches_left_out: int = 0
    # Of a wait: one sentence on its outcome, or on what it still needs.
    why: str = ""

    @property
    def state(self) -> str:
        """The record's status, in the word that suits its kind."""
        step = self.step
        if step.status == Outcome.OPEN:
            return "retrying" if step.kind == Kind.STEP else "waiting"
        if step.status == Outcome.SUCCEEDED and step.kind != Kind.STEP:
            return "closed" if step.closed_at else _ONCE_MADE.get(step.kind, "done")
        return step.status.replace("_", " ")


def read(steps: Sequence[Step], now: datetime | None = None) -> list[Entry]:
    """Interpret records, with the same few queries however many there are."""
    sources, now = branches.load_sources(steps), now or reading.now()
    entries = []
    for step in steps:
        try:
            entries.append(_wait(step, sources, now) if branches.is_wait(step) else _call(step))
        except stored.MALFORMED:
            entries.append(Entry(step, Phrase(code=stored.UNREADABLE)))
    return entries


def _wait(step: Step, sources: branches.Sources, now: datetime) -> Entry:
    shown, left_out = branches.read(step, sources)
    # A wait fails in one way only, and its `error` is the key of the closed handle.
    closed = Phrase("This handle was already closed:", step.error) if step.error else None
    why = reasons.explain(step, shown, now)
    return Entry(step, closed or branches.verdict(step), None, shown, left_out, why)


def _call(step: Step) -> Entry:
    return Entry(step, _summary(step), stored.error(step.error) if step.error else None)


def _summary(step: Step) -> Phrase | None:
    if step.status == Outcome.CANCELLED:
        return None
    detail = json.loads(step.detail or "{}")
    match step.kind:
        case Kind.STEP if step.result is not None:
            return stored.value(step.result)
        case Kind.STEP if step.status == Outcome.OPEN and step.deadline:
            return Phrase("Next attempt at", time=step.deadline)
        case Kind.SLEEP:
            return Phrase("Until", time=step.deadline)
        case Kind.TIMER:
            return Phrase("For", time=step.deadline)
        case Kind.EMIT:
            return Phrase(code=short_name(detail["event_name"]))
        case Kind.SUBSCRIBE | Kind.LISTEN:
            return stored.interest(detail["interest"])
        case Kind.EVENT:
            return stored.delivery(step.event_name, step.result or "")
        case Kind.CHILD:
            return Phrase(execution_id=detail["interest"]["target"])
        case Kind.MAP:
            return Phrase("One child per item" if detail else "Had no items")
        case Kind.CONTINUE:
            return Phrase("Continued as new. Replay reads nothing above this row.")
    return None
