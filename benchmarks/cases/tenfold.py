"""The same work at two sizes, one ten times the other."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks import workloads
from benchmarks.cases.case import Case, Entry
from benchmarks.checks import require
from benchmarks.lab import Lab
from benchmarks.ours.lineup import TUNED
from benchmarks.ours.system import Ours
from benchmarks.ours.tasks import Ping, Pong
from benchmarks.results import Figures
from durable_tasks import emit, emit_many


def history(system: Ours, count: int) -> Figures:
    """One execution records this many steps, sleeps, and replays them."""
    _run_one(system, "long_history", count)
    require(system.recorded_steps() == count, "every step is stored")
    return {"seconds": system.seconds_at_work()}


def subscriptions(system: Ours, count: int) -> Figures:
    """Each of this many subscriptions gets an event of its own."""
    events = [Ping(number=number) for number in range(count)]
    with system.worker():
        workloads.suspend(system, "waiter", range(count))
        began = time.time()
        emit_many(events)
        system.until_count("succeeded", count)
    return {"seconds": system.span()[1] - began}


def timers(system: Ours, count: int) -> Figures:
    with system.worker():
        workloads.suspend(system, "sleeper", range(count))
        # Moving the deadlines makes them fall due together, with no time spent waiting for that.
        with system.observer.transaction():
            system.observer.execute("UPDATE durable_tasks_step SET deadline = now()")
            system.observer.execute("UPDATE durable_tasks_execution SET wake_at = now()")
        began = time.time()
        emit(Pong(number=0))  # Nobody listens. It makes the worker look before its next poll.
        system.until_count("succeeded", count)
    require(system.results() == list(range(count)), "every sleeper has its result")
    return {"seconds": system.span()[1] - began}


def children(system: Ours, count: int) -> Figures:
    log = _run_one(system, "fan_out", count, children=count)
    return {"seconds": system.seconds_at_work(), "parent_runs": log.count("parent ran")}


def _run_one(system: Ours, task: str, count: int, children: int = 0) -> str:
    system.enqueue(task, [count])
    with system.worker() as worker:
        system.until_count("succeeded", 1 + children)
        log = worker.log.read_text()
    require(system.results()[0] == count, f"{task} has its result")
    return log


def _case(name: str, workload: Callable[[Ours, int], Figures], small: int) -> Case:
    def measure(lab: Lab, factor: int) -> Figures:
        count = lab.size(small) * factor
        with lab.system(Ours, TUNED) as system:
            return workload(system, count) | {"count": count}

    sizes = {"small": 1, "large": 10}
    return Case(name, [Entry(size, partial(measure, factor=n), TUNED) for size, n in sizes.items()])


CASES = [
    _case("backlog", workloads.no_ops, 3_000),
    _case("history", history, 300),
    _case("subscriptions", subscriptions, 600),
    _case("timers", timers, 800),
    _case("map", children, 1_000),
]
