"""Whether a worker with DEBUG=True stays the same size under steady, mixed load. Linux only.

Run it as: python -m scripts.with_database python -m benchmarks.soak [DURATION]
"""

import asyncio
import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import django
from django.core.management import call_command

from benchmarks.ours import stage, tasks
from durable_tasks import Context, Retry, current_step, emit, task
from durable_tasks.parsing import to_timedelta
from scripts.processes import Process

ROUNDS_PER_SECOND = 10
SAMPLES = 30


class Sample(NamedTuple):
    rss_mb: float
    threads: float
    open_files: float
    connections: float


# What the last third of the samples may exceed the middle third by. The first is the warm-up.
ALLOWED_GROWTH = Sample(rss_mb=2, threads=1, open_files=1, connections=1)


def query() -> int:
    return int(stage.one("SELECT 1"))


def fail_once() -> None:
    if current_step().attempt == 1:
        raise ConnectionError("declined")


@task(name="soak.mixed")
def mixed(ctx: Context, number: int) -> None:
    ping = ctx.subscribe("ping", tasks.Ping.where(number=number))
    ctx.step("emit", emit, tasks.Ping(number=number))
    ctx.wait_for_any("race", ping=ping, pong=tasks.Pong, timeout="1h")
    ctx.wait_for_any("time out", pong=tasks.Pong, timeout="200ms")
    ctx.using(atomic=True).step("atomic", query)
    ctx.using(timeout="1m").step("timed", query)
    ctx.step("async", asyncio.sleep, 0)
    ctx.using(retry=Retry(delay="100ms")).step("flaky", fail_once)
    ctx.report(number=number)
    ctx.map("children", tasks.no_op, range(2))


@task(name="soak.doomed", retry=Retry(attempts=1))
def doomed(ctx: Context) -> None:
    raise ValueError("this one fails")


def load(number: int) -> None:
    mixed.start(number)
    doomed.start()
    tasks.waiter.start(-number).cancel()


def sample(pid: int) -> Sample:
    process = Path("/proc", str(pid))
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return Sample(
        int(status["VmRSS"].split()[0]) / 1024,
        int(status["Threads"]),
        len(os.listdir(process / "fd")),
        stage.one(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        ),
    )


def count(status: str) -> int:
    return int(stage.one(f"SELECT count(*) FROM durable_tasks_execution WHERE {status}"))


def soak(pid: int, seconds: float) -> list[Sample]:
    print("".join(f"{name:>13}" for name in ("seconds", "ended", *Sample._fields)))
    samples: list[Sample] = []
    began = time.monotonic()
    for number in itertools.count(1):
        load(number)
        time.sleep(max(began + number / ROUNDS_PER_SECOND - time.monotonic(), 0))
        elapsed = time.monotonic() - began
        if elapsed >= seconds * (len(samples) + 1) / SAMPLES:
            samples.append(sample(pid))
            row = (round(elapsed), count("finished_at IS NOT NULL"), *samples[-1])
            print("".join(f"{round(value, 1):>13}" for value in row), flush=True)
        if len(samples) == SAMPLES:
            break
    stage.until(lambda: not count("finished_at IS NULL"))
    # A worker that did nothing would be flat too.
    if count("task_name = 'soak.mixed' AND status = 'succeeded'") != number:
        raise RuntimeError("some of the workflows did not succeed")
    return samples


def growth(samples: list[Sample]) -> Sample:
    third = len(samples) // 3
    memory, *counts = zip(*samples, strict=True)
    # Counts jump with whatever is running, but a leak raises their floor.
    return Sample(
        median(memory[-third:]) - median(memory[third:-third]),
        *(min(each[-third:]) - min(each[third:-third]) for each in counts),
    )


def main() -> int:
    seconds = to_timedelta(sys.argv[1] if sys.argv[1:] else "10m").total_seconds()
    os.environ["BENCH_DATABASE_URL"] = os.environ["DATABASE_URL"]
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.ours.settings"
    django.setup()
    call_command("migrate", verbosity=0)
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.ours.debug_settings"
    os.environ["BENCH_DURABLE_TASKS"] = json.dumps({"IMPORTS": ["benchmarks.soak"]})
    command = [sys.executable, "-m", "django", "run_durable_worker"]
    with tempfile.TemporaryFile() as log, Process(command, stderr=log) as worker:
        stage.until(
            lambda: not worker.running or stage.one("SELECT count(*) FROM durable_tasks_worker")
        )
        if not worker.running:
            log.seek(0)
            raise RuntimeError(f"the worker did not start:\n{log.read().decode()}")
        grown = growth(soak(worker.pid, seconds))
    flat = True
    for name, by, allowed in zip(Sample._fields, grown, ALLOWED_GROWTH, strict=True):
        flat &= by <= allowed
        print(f"{name}: {by:+.1f}, {'flat' if by <= allowed else 'GROWING'} (up to {allowed:+})")
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
