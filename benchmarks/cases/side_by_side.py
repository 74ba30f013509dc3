"""Steps that run side by side: many at once, stopping one, and replaying them."""

import random
import re
import time
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from django.db import transaction

from benchmarks import workloads
from benchmarks.background import Background
from benchmarks.cases import sweep
from benchmarks.cases.case import Case, Entry
from benchmarks.checks import require, until
from benchmarks.lab import Lab
from benchmarks.ours.async_tasks import SLOW_SECONDS
from benchmarks.ours.lineup import LATENCY_SAMPLES, Contestant, tuned
from benchmarks.ours.replays import replays
from benchmarks.ours.system import Ours
from benchmarks.results import Figures
from benchmarks.system import State

SLOW_STEPS = 1_000
SLOW_EXECUTIONS = tuned(5_000, concurrency=32)
SHORT_HISTORY = 1_000


class Gauged(Ours):
    """Notes what its worker uses whenever it counts."""

    peak_threads = 0
    peak_mib = cpu_seconds = 0.0

    def count(self, state: State) -> int:
        for worker in self.workers:
            self.before_stop(worker)
        return super().count(state)

    def before_stop(self, worker: Background) -> None:
        # A worker keeps an idle thread for a minute, so samples do not miss the peak.
        self.peak_threads = max(self.peak_threads, worker.threads())
        self.peak_mib, self.cpu_seconds = worker.peak_mib(), worker.cpu_seconds()


def slow_steps(lab: Lab) -> Figures:
    count = lab.size(SLOW_STEPS)
    with lab.system(Gauged, {}) as system:
        (spans,) = workloads.work_off(system, "slow_steps", [count])
        return _of_slow_steps(system, spans, count)


def slow_executions(lab: Lab, who: Contestant) -> Figures:
    count = lab.size(who.amount)
    with lab.system(Gauged, who.settings) as system:
        spans = workloads.work_off(system, "slow_step", range(count))
        return _of_slow_steps(system, spans, count)


def _of_slow_steps(system: Gauged, spans: Sequence[Sequence[float]], count: int) -> Figures:
    require(len(spans) == system.recorded_steps() == count, "every step is stored and returned")
    # The event loop's clock is not quite the one that the steps read.
    shortest = min(ended - began for began, ended in spans)
    require(shortest > SLOW_SECONDS * 0.99, "every step took its time")
    changes = sorted(each for began, ended in spans for each in ((began, 1), (ended, -1)))
    return {
        "seconds": system.seconds_at_work(),
        "count": count,
        "at_once": max(accumulate(change for _, change in changes)),
        "peak_threads": system.peak_threads,
        "peak_mib": system.peak_mib,
        "cpu_seconds": system.cpu_seconds,
    }


def stops(lab: Lab, task: str) -> Figures:
    numbers = range(workloads.WARM_UP + lab.size(LATENCY_SAMPLES))
    with lab.system(Ours, {}) as system, system.worker() as worker:
        delays = [_stop(system, worker, task, number) for number in numbers]
        system.until_count("succeeded", len(numbers))
        require(system.results() == ["stop"] * len(numbers), "the event won each race")
    require(min(delays) > 0, "each step ran until its event")
    return workloads.percentiles(delays[workloads.WARM_UP :])


def _stop(system: Ours, worker: Background, task: str, number: int) -> float:
    """Milliseconds from just before the event's commit until the step saw `.cancelled`."""

    def logged(pattern: str) -> list[str]:
        worker.require_running()
        return re.findall(pattern, worker.log.read_text())

    system.enqueue(task, [number])
    until(lambda: logged(f"running {number}\n"), pause=0.01)
    until(lambda: system.one("SELECT count(*) FROM durable_tasks_subscription"), pause=0.01)
    time.sleep(random.uniform(*workloads.IDLE_GAP))
    with transaction.atomic():
        system.emit(number)
        sent = time.time()
    stopped = rf"stopped {number} at ([\d.]+)\n"
    until(lambda: logged(stopped))
    return (float(logged(stopped)[0]) - sent) * 1000


def async_replays(lab: Lab, task: str, factor: int) -> Figures:
    with lab.system(Ours, {}) as system:
        return replays(system, lab.size(SHORT_HISTORY) * factor, task)


def _slow_executions(contestants: list[Contestant]) -> Case:
    entries = [Entry(c.name, partial(slow_executions, who=c), c.settings) for c in contestants]
    return Case("slow-executions", entries)


CASES = [
    Case("slow-steps", [Entry("ours-defaults", slow_steps)]),
    _slow_executions([SLOW_EXECUTIONS]),
    Case(
        "stops",
        [
            Entry("plain", partial(stops, task="stoppable")),
            Entry("async", partial(stops, task="async_stoppable")),
        ],
    ),
    Case(
        "async-replays",
        [
            Entry(f"{shape}-{size}", partial(async_replays, task=task, factor=factor))
            for shape, task in (("gathered", "replayed_gathered"), ("in-turn", "replayed_in_turn"))
            for size, factor in (("small", 1), ("large", 10))
        ],
    ),
]
SWEEPS = [_slow_executions(sweep.neighbours(SLOW_EXECUTIONS))]
