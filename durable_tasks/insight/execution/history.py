"""An execution's records, read as what happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from durable_tasks.insight import reading, stored
from durable_tasks.insight.execution import branches, reasons
from durable_tasks.insight.execution.branches import BranchView
from durable_tasks.models import Step
from durable_tasks.protocol.parts import Interest
from durable_tasks.protocol.records import (
    ChildRecord,
    ContinueRecord,
    EmitRecord,
    EventRecord,
    MapRecord,
    SleepRecord,
    StepRecord,
    SubscribeRecord,
    TimerRecord,
    from_step,
)
from durable_tasks.states import Kind, Outcome
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.previews import Phrase, short_name


@dataclass(frozen=True)
class Entry:
    step: Step
    summary: Phrase | None = None
    error: ErrorInfo | None = None
    branches: Sequence[BranchView] = ()
    branches_left_out: int = 0
    # Of a wait: one sentence on its outcome, or on what it still needs.
    why: str = ""

    @property
    def state(self) -> str:
        """The record's status, in the word that suits its kind."""
        step = self.step
        if step.status == Outcome.OPEN:
            return "retrying" if step.kind == Kind.STEP else "waiting"
        if step.status == Outcome.SUCCEEDED:
            return "closed" if step.closed_at else from_step(step).ONCE_MADE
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
    closed_key = branches.record_of(step).closed_key
    closed = Phrase("This handle was already closed:", closed_key) if closed_key else None
    why = reasons.explain(step, shown, now)
    return Entry(step, closed or branches.verdict(step), None, shown, left_out, why)


def _call(step: Step) -> Entry:
    return Entry(step, _summary(step), stored.error(step.error) if step.error else None)


def _summary(step: Step) -> Phrase | None:
    if step.status == Outcome.CANCELLED:
        return None
    match record := from_step(step):
        case StepRecord(result=str(result)):
            return stored.value(result)
        case StepRecord(is_open=True, deadline=datetime()):
            return Phrase("Next attempt at", time=record.deadline)
        case SleepRecord():
            return Phrase("Until", time=record.deadline)
        case TimerRecord():
            return Phrase("For", time=record.deadline)
        case EmitRecord(event_name=name):
            return Phrase(code=short_name(name))
        case SubscribeRecord(interest=Interest() as interest):
            return interest.describe()
        case EventRecord():
            return stored.delivery(step.event_name, record.result or "")
        case MapRecord():
            return Phrase("One child per item" if record.interest else "Had no items")
        case ChildRecord(interest=Interest(target=child_id)):
            return Phrase(execution_id=str(child_id))
        case ContinueRecord():
            return Phrase("Continued as new. Replay reads nothing above this row.")
    return None
