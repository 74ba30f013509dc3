"""One event that every subscription matches, with two workers that could reap each other."""

import time
from uuid import UUID

from benchmarks.cases.case import Case, Entry
from benchmarks.checks import require
from benchmarks.lab import Lab
from benchmarks.ours.clones import clone
from benchmarks.ours.lineup import TUNED
from benchmarks.ours.system import Ours
from benchmarks.results import Figures
from benchmarks.system import State
from benchmarks.workloads import suspend
from durable_tasks import conf
from durable_tasks.models import Execution

SUBSCRIPTIONS = 100_000


class Watched(Ours):
    """Notes the oldest heartbeat whenever it counts."""

    longest_silence = 0.0

    def count(self, state: State) -> int:
        oldest = "SELECT clock_timestamp() - min(heartbeat_at) FROM durable_tasks_worker"
        if silence := self.one(oldest):
            self.longest_silence = max(self.longest_silence, silence.total_seconds())
        return super().count(state)


def broadcast(lab: Lab) -> Figures:
    count = lab.size(SUBSCRIPTIONS)
    with lab.system(Watched, TUNED) as system, system.worker() as one, system.worker() as other:
        system.first_id = UUID(int=0)  # The copies count too.
        system.until_workers(2)
        registered = system.worker_ids()
        suspend(system, "waiter", range(1))
        clone(system.database.direct_url, Execution.objects.get().id, count - 1, series=1)
        system.analyze()
        began = time.time()
        system.emit(0)
        system.until_count("succeeded", count)
        # A worker that was taken for dead comes back under a new id.
        require(system.worker_ids() == registered, "no worker was taken for dead")
        seconds = system.span()[1] - began
        return {
            "count": count,
            "seconds": seconds,
            "rate": count / seconds,
            "peak_mib": max(one.peak_mib(), other.peak_mib()),
            "longest_silence": system.longest_silence,
            "lease": conf.get().lease.total_seconds(),
        }


CASES = [Case("broadcast", [Entry("ours-tuned", broadcast, TUNED)], once=True)]
