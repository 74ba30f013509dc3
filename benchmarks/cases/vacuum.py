"""Throughput before, during and after a long transaction that keeps dead rows in place."""

from statistics import median

import psycopg

from benchmarks.cases.case import Case, Entry
from benchmarks.lab import Lab
from benchmarks.ours.lineup import TUNED
from benchmarks.ours.system import Ours
from benchmarks.results import Figures

BURST = 10_000
FREE_BURSTS = 3
HELD_BURSTS = 5


def long_transaction(lab: Lab) -> Figures:
    count = lab.size(BURST)
    with lab.system(Ours, TUNED) as system, system.worker():
        system.until_workers(1)
        before = [_burst(system, count) for _ in range(FREE_BURSTS)]
        with psycopg.connect(system.database.direct_url) as report:
            report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            report.execute("SELECT pg_current_xact_id()")
            held = [_burst(system, count) for _ in range(HELD_BURSTS)]
        # No VACUUM is run for it: a user would not run one either.
        after = [_burst(system, count) for _ in range(FREE_BURSTS)]
    return {
        "before": median(before),
        "held_first": held[0],
        "held_last": held[-1],
        "after": median(after),
        "count": count,
        "held_count": count * HELD_BURSTS,
    }


def _burst(system: Ours, count: int) -> float:
    system.ignore_earlier()
    system.enqueue("no_op", range(count))
    system.until_count("succeeded", count)
    return count / system.seconds_at_work()


CASES = [Case("vacuum", [Entry("ours-tuned", long_transaction, TUNED)], once=True)]
