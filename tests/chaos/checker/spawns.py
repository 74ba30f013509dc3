"""No execution ended over a step that was under way, and a cancel of a step was for good."""

from collections.abc import Iterator

from tests.chaos.checker.violation import Violation
from tests.chaos.evidence import Evidence, Execution


def check(evidence: Evidence) -> Iterator[Violation]:
    for execution in evidence.executions.values():
        for problem in _problems(execution):
            yield Violation("spawns", execution.id, f"{execution.task}: {problem}")


def _problems(execution: Execution) -> Iterator[str]:
    cancels = {r.key: r.finished_at for r in execution.records if r.kind == "cancel"}
    for key, step in execution.steps().items():
        # A failed execution keeps its open steps for a retry.
        if step.status == "open" and execution.status in ("succeeded", "cancelled"):
            yield f"has {execution.status}, and {key!r} is still open"
    for ran in execution.ran:
        if ran.key in cancels and ran.asked_at > cancels[ran.key]:
            yield f"a replay ran {ran.key!r}, though its cancel was stored"
