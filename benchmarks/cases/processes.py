"""One worker process against four, on steps that wait for I/O."""

from functools import partial

from benchmarks.cases.case import Case, Entry
from benchmarks.checks import require
from benchmarks.lab import Lab
from benchmarks.ours.system import Ours
from benchmarks.results import Figures

STEPS_PER_TASK = 4
TASKS_PER_PROCESS = 160


def io_bound(lab: Lab, processes: int) -> Figures:
    count = lab.size(TASKS_PER_PROCESS) * processes
    with lab.system(Ours, {"processes": processes}) as system, system.worker():
        # They come up one by one, and the first would otherwise work alone.
        system.until_workers(processes)
        system.enqueue("io_steps", [STEPS_PER_TASK] * count)
        system.until_count("succeeded", count)
        require(system.recorded_steps() == count * STEPS_PER_TASK, "every step is stored")
        seconds = system.seconds_at_work()
    return {"rate": count * STEPS_PER_TASK / seconds, "seconds": seconds}


CASES = [
    Case(
        "processes",
        [Entry(str(n), partial(io_bound, processes=n), {"processes": n}) for n in (1, 4)],
    )
]
