"""Each acknowledged event that the trigger matches started one execution, and no other did."""

from collections import defaultdict
from collections.abc import Iterator

from tests.chaos.checker.violation import Violation
from tests.chaos.evidence import Evidence


def check(evidence: Evidence) -> Iterator[Violation]:
    # Where a label repeats, so does its dedupe key, and the two are one event.
    matching = {
        (number, event.label)
        for number, entry in evidence.ledger.entries.items()
        for event in entry.events
        if event.side == "both" or (event.side, event.label) == ("letter", "e0")
    }
    started = defaultdict(list)
    for execution in evidence.executions.values():
        if execution.task == "reaction":
            event = execution.event or {}
            started[event.get("number"), event.get("label")].append(execution)

    for key in sorted(matching - started.keys()):
        yield Violation("triggers", None, f"the event {key} started nothing")
    for key, (first, *others) in started.items():
        times = [row.emitted_at for row in evidence.signals.get(key, [])]
        if key not in matching:
            yield Violation("triggers", first.id, f"no matching event {key} was sent")
        elif others:
            yield Violation("triggers", first.id, f"the event {key} started {len(others)} more")
        elif first.created_at not in times:
            yield Violation("triggers", first.id, f"does not bear the time of the event {key}")
