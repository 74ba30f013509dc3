"""The cases that set this project beside the peers."""

from collections.abc import Callable

from benchmarks.cases import lineup, sweep
from benchmarks.cases.case import Case, Entry
from benchmarks.lab import Lab
from benchmarks.ours.lineup import Contestant
from benchmarks.ours.system import Ours
from benchmarks.results import Figures
from benchmarks.workloads import WORKLOADS


def _entry(workload: str, who: Contestant, delayed: bool) -> Entry:
    def measure(lab: Lab) -> Figures:
        with lab.system(who.kind, who.settings, delayed=delayed) as system:
            figures = WORKLOADS[workload](system, lab.size(who.amount))
        return figures | ({"added_ms": lab.detour.added_seconds * 1000} if delayed else {})

    return Entry(who.name, measure, who.settings, is_peer=who.kind is not Ours)


def _cases(variants: Callable[[Contestant], list[Contestant]]) -> list[Case]:
    return [
        Case(
            workload + suffix,
            [_entry(workload, who, bool(suffix)) for each in listed for who in variants(each)],
        )
        for suffix, table in (("", lineup.DIRECT), ("-1ms", lineup.DELAYED))
        for workload, listed in table.items()
    ]


CASES = _cases(lambda who: [who])
SWEEPS = [case for case in _cases(sweep.neighbours) if case.entries]
