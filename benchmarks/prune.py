"""What pruning a million ended executions does to a worker that is busy meanwhile.

Run it as: python -m scripts.with_database python -m benchmarks.prune [--size N]
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from statistics import median, quantiles
from typing import Any

import django
from django.core.management import call_command

from benchmarks.ours import stage, tasks
from durable_tasks import ExecutionHandle, Status, emit

STEPS = 3
WITNESSES = 100
QUIET_ROUNDS = 200
# A round that pruning holds up for longer than this fails the benchmark.
WORST_SECONDS = 2.0


def waiting(number: int) -> ExecutionHandle[Any]:
    handle = tasks.waiter.start(number)
    stage.until(lambda: handle.status() == Status.WAITING, pause=0.002)
    return handle


def rounds(go_on: Callable[[int], bool]) -> list[float]:
    """Keep the worker busy, and time an event's way to its waiter, which needs dispatch."""
    seconds: list[float] = []
    while len(seconds) < 2 or go_on(len(seconds)):
        handle = waiting(0)
        load = tasks.steps.start_many([(STEPS,)] * 10)
        began = time.time()
        emit(tasks.Ping(number=0))
        seconds.append(handle.result(stage.PATIENCE) - began)
        if any(each.result(stage.PATIENCE) != STEPS for each in load):
            raise RuntimeError("an execution that ran meanwhile has a wrong result")
    return seconds


def describe(seconds: list[float]) -> str:
    figures = median(seconds), quantiles(seconds, n=100, method="inclusive")[98], max(seconds)
    return "median {:.0f} ms, p99 {:.0f} ms, worst {:.0f} ms".format(*(s * 1000 for s in figures))


def fill(size: int) -> None:
    """Add executions with their steps, which ended two days ago."""
    # Its models cannot be imported before Django is set up.
    from benchmarks.ours.clones import clone
    from durable_tasks.models import Execution

    with stage.worker():
        original = tasks.steps.start(STEPS)
        original.result(stage.PATIENCE)
    row = Execution.objects.get(id=original.id)
    now = row.finished_at
    assert now
    Execution.objects.filter(id=row.id).update(finished_at=now - timedelta(days=2))
    clone(os.environ["DATABASE_URL"], row.id, size, series=1)
    Execution.objects.filter(id=row.id).update(finished_at=now)
    stage.one("VACUUM ANALYZE")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="How many to prune.")
    size = parser.parse_args().size
    os.environ["BENCH_DATABASE_URL"] = os.environ["DATABASE_URL"]
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.ours.settings"
    django.setup()
    call_command("migrate", verbosity=0)
    fill(size)
    with stage.worker():
        witnesses = [waiting(number) for number in range(1, WITNESSES + 1)]
        quiet = rounds(lambda done: done < QUIET_ROUNDS)

    os.environ["BENCH_DURABLE_TASKS"] = json.dumps({"RETENTION": "1d"})
    last_clone = f"SELECT count(*) FROM durable_tasks_execution WHERE id = '{1:016x}{size:016x}'"
    with stage.worker():
        # So that no round includes the process's start-up.
        waiting(-1)
        began = time.monotonic()
        pruning = rounds(lambda _: stage.one(last_clone))
        took = time.monotonic() - began
        for number, witness in enumerate(witnesses, 1):
            emit(tasks.Ping(number=number))
            witness.result(stage.PATIENCE)

    clones = f"< '{2:016x}{0:016x}'"
    left = stage.one(f"SELECT count(*) FROM durable_tasks_execution WHERE id {clones}")
    left += stage.one(f"SELECT count(*) FROM durable_tasks_step WHERE execution_id {clones}")
    kept = stage.one("SELECT count(*) FROM durable_tasks_execution")
    # Eleven for each round, the witnesses, the original and the one that saw the worker start.
    lost = 11 * (len(quiet) + len(pruning)) + WITNESSES + 2 - kept
    print(f"Pruned {size:,} executions of {STEPS} steps in {took:.0f} s, {size / took:,.0f}/s.")
    print(f"From emit to waiter, before: {describe(quiet)}.")
    print(f"From emit to waiter, while pruning: {describe(pruning)}.")
    print(f"Old rows left: {left}. Live or recent executions lost: {lost}.")
    return int(bool(left or lost) or max(pruning) > WORST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
