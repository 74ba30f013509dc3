"""What a run prints: its counts and its verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

from tests.chaos.cases import LIMITS, RATE_STARTS
from tests.chaos.checker import RULES, Violation, limits
from tests.chaos.evidence import Evidence
from tests.chaos.ledger import FaultKind, Lock

EXAMPLES = 3
NEAR_SECONDS = 0.1


class Report(NamedTuple):
    seed: int
    faults: dict[str, int]
    work: dict[str, int]
    violations: list[Violation]
    seconds: float

    @classmethod
    def of(cls, seed: int, evidence: Evidence, violations: list[Violation], seconds: float) -> Self:
        struck = Counter(fault.kind for fault in evidence.ledger.faults)
        faults = {kind: struck[kind] for kind in FaultKind}
        return cls(seed, faults, _count_work(evidence), violations, seconds)

    def verdict(self) -> str:
        lines = []
        for rule, promise in RULES.items():
            broken = [violation for violation in self.violations if violation.rule == rule]
            lines.append(f"FAIL  {promise} ({len(broken):,})" if broken else f"ok    {promise}")
            lines += [f"        {v.execution or ''} {v.detail[:600]}" for v in broken[:EXAMPLES]]
        word = "FAILED" if self.violations else "passed"
        return "\n".join([*lines, f"Seed {self.seed} {word} in {self.seconds:.0f} s."])


def tables(reports: Sequence[Report]) -> str:
    """The totals, as Markdown."""
    faults = {kind: sum(report.faults[kind] for report in reports) for kind in FaultKind}
    work = {name: sum(report.work[name] for report in reports) for name in reports[0].work}
    work["Violations"] = sum(len(report.violations) for report in reports)
    return f"{_table('Fault', faults)}\n\n{_table('Checked', work)}"


def _table(title: str, counts: dict[str, int]) -> str:
    width = max(map(len, counts))
    rows = [f"| {name:<{width}} | {count:>7,} |" for name, count in counts.items()]
    return "\n".join([f"| {title:<{width}} |   Count |", f"|{'-' * (width + 2)}|--------:|", *rows])


def _count_work(evidence: Evidence) -> dict[str, int]:
    executions = evidence.executions.values()
    entries = evidence.ledger.entries.values()
    locks = evidence.ledger.locks
    records = Counter((r.kind, r.status) for each in executions for r in each.records)
    runs = sum(len(each.ran) for each in executions)
    failures = [failed for each in executions for failed in each.failed_attempts if failed.key]
    planned = sum(failed.planned for failed in failures)
    return {
        "Executions": len(executions),
        "Children among them": sum(each.parent is not None for each in executions),
        "Cancelled among them": sum(each.status == "cancelled" for each in executions),
        "Started by a trigger": sum(each.task == "reaction" for each in executions),
        "Started by a tick": sum(each.task == "tick" for each in executions),
        "Claims under a limit": sum(len(each.claims) for each in executions),
        "Claims that filled their limit": sum(
            count == LIMITS[each.task] for each, count in limits.occupancies(evidence)
        ),
        "Starts that filled their rate": sum(
            count == RATE_STARTS for _, count in limits.windows(evidence)
        ),
        "Races": records["race", "succeeded"] + records["race", "timed_out"],
        "Races that timed out": records["race", "timed_out"],
        "Events from the client": sum(len(entry.events) for entry in entries),
        "Events within 100 ms of a deadline": sum(
            abs(event.sent_at - entry.deadline) < NEAR_SECONDS
            for entry in entries
            if entry.deadline
            for event in entry.events
        ),
        "Events from ctx.emit": sum(len(each.notices) for each in executions),
        "Large events": sum(bool(move.padding) for entry in entries for move in entry.case.moves),
        "Large results": sum(each.task == "copy" for each in executions),
        "Waiters with a long `__in`": sum("decoys" in entry.case.options for entry in entries),
        "Steps that hung past their timeout": sum(failed.key == "stall" for failed in failures),
        "Executions locked by a user": sum(lock.action == "lock execution" for lock in locks),
        "User's locks that a commit waited for": locks.count(Lock("lock account", waited_for=True)),
        "Steps stored": records["step", "succeeded"],
        "Atomic steps among them": sum(len(each.effects) for each in executions),
        "Planned failures of steps": planned,
        "Attempts spent on a broken connection": len(failures) - planned,
        "Runs of steps lost to a fault": runs - planned - records["step", "succeeded"],
    }
