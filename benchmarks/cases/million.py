"""The same workloads on empty tables, and beside a million waiting and a million ended."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from benchmarks import workloads
from benchmarks.background import Background
from benchmarks.cases.case import Case, Entry
from benchmarks.checks import require
from benchmarks.lab import Lab
from benchmarks.ours.clones import clone
from benchmarks.ours.lineup import TUNED
from benchmarks.ours.system import Ours
from benchmarks.results import Figures
from benchmarks.system import Database, Settings
from durable_tasks.models import Execution

BYSTANDERS = 1_000_000


class Weighed(Ours):
    peak_mib = 0.0

    def before_stop(self, worker: Background) -> None:
        self.peak_mib = max(self.peak_mib, worker.peak_mib())


def on_empty_tables(lab: Lab) -> Figures:
    return _measure(lab, partial(lab.system, Weighed))


def beside_bystanders(lab: Lab) -> Figures:
    count = lab.size(BYSTANDERS)
    database = lab.kept("crowded", Ours, partial(_fill, count=count))
    return _measure(lab, partial(Weighed, database)) | {"count": count}


def _measure(lab: Lab, system: Callable[[Settings], AbstractContextManager[Weighed]]) -> Figures:
    with system(TUNED) as first:
        no_ops = workloads.no_ops(first, lab.size(10_000))
    with system(TUNED) as second:
        wake_ups = workloads.wake_ups(second, lab.size(2_000))
    with system({}) as third:
        latency = workloads.latency(third, lab.size(30))
    return {
        "no_ops": no_ops["rate"],
        "wake_ups": wake_ups["rate"],
        "median_ms": latency["median_ms"],
        "peak_mib": max(each.peak_mib for each in (first, second, third)),
    }


def _fill(database: Database, count: int) -> None:
    with Ours(database, {}) as system:
        with system.worker():
            system.enqueue("steps", [1])
            system.until_count("succeeded", 1)
            # The event class and field that the workloads use, so that they share an index range.
            workloads.suspend(system, "waiter", range(-1, 0))
        for series, status in enumerate(("succeeded", "waiting"), 1):
            original = Execution.objects.get(status=status).id
            clone(database.direct_url, original, count - 1, series=series, own_keys=True)
        system.observer.execute("VACUUM ANALYZE")
        system.observer.execute("CHECKPOINT")
        counts = system.column("SELECT count(*) FROM durable_tasks_execution GROUP BY status")
        require(counts == [count, count], "the copies are there")


CASES = [Case("million", [Entry("empty", on_empty_tables), Entry("crowded", beside_bystanders)])]
