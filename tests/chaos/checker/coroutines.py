"""Every run of an async body went the same way, and a cancel let its running steps finish."""

from collections import defaultdict
from collections.abc import Iterator

from tests.chaos.cases import ASYNC_TASKS
from tests.chaos.checker.violation import Violation
from tests.chaos.evidence import Evidence, Execution


def check(evidence: Evidence) -> Iterator[Violation]:
    for execution in evidence.executions.values():
        if execution.task in ASYNC_TASKS:
            for problem in [*_differences(execution), *_dropped_charges(execution)]:
                yield Violation("coroutines", execution.id, f"{execution.task}: {problem}")


def _differences(execution: Execution) -> Iterator[str]:
    """What a call itself returned is for the rules on steps and races to judge."""
    seen = defaultdict(set)
    for saw in execution.saw:
        seen[saw.key].add(saw.value)
    if execution.task == "crawl" and execution.status == "succeeded":
        seen["the order"].add(" ".join(execution.result))
    for key, values in seen.items():
        if len(values) > 1 and not execution.calls(key):
            yield f"{key} differed between runs: {sorted(values)}"


def _dropped_charges(execution: Execution) -> Iterator[str]:
    """A run that has begun a charge notes its token when it comes to undo it."""
    steps = execution.steps()
    for saw in execution.saw:
        verb, _, key = saw.key.partition(" ")
        if verb != "undoing":
            continue
        step, release = steps.get(key), key.replace("charge", "release")
        if step is None or step.result != saw.value:
            yield f"the cancel dropped {key!r} while it was running"
        elif any(r.key == release and r.began_at < step.finished_at for r in execution.ran):
            yield f"{release!r} began before {key!r} was stored"
