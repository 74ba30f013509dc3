"""Plain bodies now, and at revisions from before the features that they do not use."""

from functools import partial

from benchmarks.against.revision import measure_on
from benchmarks.cases.case import Case, Entry
from benchmarks.lab import Lab
from benchmarks.ours.lineup import OURS
from benchmarks.report.side_by_side import BASELINES, PLAIN_WORKLOADS
from benchmarks.results import Figures
from scripts.revisions import exported


def _measure(lab: Lab, name: str | None, workload: str) -> Figures:
    who = OURS[workload][0]
    with exported(name) as revision:
        return measure_on(revision, lab, workload, who.amount, who.settings)


CASES = [
    Case(
        case,
        [
            Entry(
                f"{workload}-{side}",
                partial(_measure, name=name, workload=workload),
                OURS[workload][0].settings,
            )
            for workload in PLAIN_WORKLOADS
            for side, name in (("before", baseline), ("now", None))
        ],
    )
    for case, baseline in BASELINES.items()
]
