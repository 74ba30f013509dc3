"""The time to replay a history, apart from the time to record it."""

import time
from functools import partial
from statistics import median

from benchmarks.checks import require, until
from benchmarks.ours.system import Ours
from benchmarks.ours.tasks import REPLAYS
from benchmarks.results import Figures


def replays(system: Ours, count: int, task: str = "replayed") -> Figures:
    """One execution records this many steps. Each of a few events then makes it replay them."""
    system.enqueue(task, [count])
    sent = []
    with system.worker():
        for number in range(REPLAYS):
            until(partial(_is_suspended, system, count + number))
            system.analyze()
            sent.append(time.time())
            system.emit(number)
        system.until_count("succeeded", 1)
    (result,) = system.results()
    require(result["steps"] == count, "the body has every step's result")
    require(result["last_step_at"] < sent[0], "no replay ran a step again")
    runs = [(at, *run) for at, run in zip(sent, result["runs"], strict=True)]
    require(all(at < began for at, began, _ in runs), "each event ran the body from its start")
    resume = median(ended - at for at, _, ended in runs)
    return {
        "body_ms": median(ended - began for _, began, ended in runs) * 1000,
        "resume_ms": resume * 1000,
        "rate": count / resume,
        "count": count,
    }


def _is_suspended(system: Ours, steps: int) -> bool:
    for worker in system.workers:
        worker.require_running()
    # Asked twice: the first spares counting the steps, and the second cannot see an earlier wait.
    return bool(
        system.count("waiting") and system.recorded_steps() == steps and system.count("waiting")
    )
