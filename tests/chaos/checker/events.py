"""Every acknowledged event is in the log once, and every mailbox got its own in order."""

from collections.abc import Iterator

from tests.chaos.checker.violation import Violation
from tests.chaos.evidence import Evidence
from tests.chaos.ledger import Entry

# The servers and the client read one clock, but round it differently.
ROUNDING_SECONDS = 0.001


def check(evidence: Evidence) -> Iterator[Violation]:
    for entry in evidence.ledger.entries.values():
        for problem in _problems(entry, evidence):
            yield Violation("events", entry.execution, f"{entry.case.task}: {problem}")


def _problems(entry: Entry, evidence: Evidence) -> Iterator[str]:
    # Where a label repeats, so does its dedupe key, and only the first counts.
    firsts = {}
    for event in entry.events:
        firsts.setdefault(event.label, event)
    for label, event in firsts.items():
        rows = evidence.signals.get((entry.case.number, label), [])
        dispatched = sum(row.state == "dispatched" for row in rows)
        if not rows:
            yield f"the event {label} is lost"
        elif dispatched > 1 or not (dispatched or rows[0].state == "pending"):
            yield f"the event {label} was dispatched {dispatched} times"
        elif not (
            event.sent_at - ROUNDING_SECONDS
            <= rows[0].emitted_at
            <= event.acknowledged_at + ROUNDING_SECONDS
        ):
            yield f"the event {label} bears a time at which it was not being sent"

    execution = evidence.executions.get(entry.execution)
    if execution and entry.case.task in ("mailbox", "panel"):
        letters = [label for label, event in firsts.items() if event.side == "letter"]
        held = [
            r.result["label"] for r in execution.records if (r.key, r.kind) == ("inbox", "event")
        ]
        if held != letters:
            yield f"was sent {letters} and received {held}"
        elif execution.status == "succeeded" and execution.returned("inbox") != held:
            yield f"received {held} and read {execution.returned('inbox')}"
