"""Telling work that never comes to rest from work that is merely long."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from durable_tasks.protocol.claim import Claim


@dataclass(slots=True)
class Limits:
    """How far one `drain()` or `advance()` goes before it takes the work for endless."""

    executions: int = 25_000
    # These two are of any one execution.
    runs: int = 1_000
    calls: int = 10_000
    timers: int = 25_000
    # In real time: how long a run waits for its steps while none of its calls ends.
    seconds: float = 10


class Tally:
    """Counts one drain's work. Each method returns a complaint once it is too much."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._runs: Counter[UUID] = Counter()
        self._restarts: Counter[UUID] = Counter()
        self._calls: Counter[UUID] = Counter()

    def run(self, claim: Claim, *, restarted: bool) -> str | None:
        counter = self._restarts if restarted else self._runs
        counter[claim.execution_id] += 1
        if counter[claim.execution_id] > self.limits.runs:
            return _complaint(f"its body has run over {self.limits.runs} times", "runs")
        if len(self._runs) > self.limits.executions:
            return _complaint(f"over {self.limits.executions} executions have run", "executions")
        return None

    def call(self, claim: Claim) -> str | None:
        self._calls[claim.execution_id] += 1
        if self._calls[claim.execution_id] > self.limits.calls:
            return _complaint(f"it has recorded over {self.limits.calls} calls", "calls")
        return None


def stuck(keys: Iterable[str], seconds: float) -> str:
    named = sorted(set(keys))
    steps = " and ".join(map(repr, named))
    return (
        f"drain() never comes to rest: {steps} did not end in {seconds:g} s of real time. To test "
        f"what happens meanwhile, call durable.hold_step({named[0]!r}) "
        "first. If it is only slow, raise durable.limits.seconds."
    )


def _complaint(what: str, limit: str) -> str:
    return (
        f"drain() never comes to rest: {what}. Look for a loop that does not sleep or wait, "
        f"or raise durable.limits.{limit}."
    )
