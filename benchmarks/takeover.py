"""How long after `kill -9` a running execution resumes, with default settings.

Run it as: python -m scripts.with_database python -m benchmarks.takeover [ROUNDS]
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import django
from django.core.management import call_command

from benchmarks.ours import stage
from durable_tasks import Context, task
from scripts.processes import Process

HEARTBEAT_SECONDS = 15 / 8


class Setup(NamedTuple):
    name: str
    commands: list[list[str]]
    workers: int
    target: float


SETUPS = [
    Setup("two separate workers", [[], []], 2, 20),
    Setup("--processes 2", [["--processes", "2"]], 2, 3),
    Setup("--processes 1", [["--processes", "1"]], 1, 3),
]


def arrivals(path: str) -> list[tuple[int, float]]:
    return [tuple(json.loads(line)) for line in Path(path).read_text().splitlines()]


def hang_the_first_time(path: str) -> None:
    is_first = not arrivals(path)
    with open(path, "a") as file:
        print(json.dumps([os.getpid(), time.time()]), file=file)
    if is_first:
        time.sleep(stage.PATIENCE)


@task(name="takeover")
def hang(ctx: Context, path: str) -> None:
    ctx.step("hang", hang_the_first_time, path)


def measure(setup: Setup) -> float:
    """The seconds from the kill until the step's function is entered again."""
    stage.empty_tables()
    with ExitStack() as stack:
        path = stack.enter_context(tempfile.NamedTemporaryFile()).name
        for flags in setup.commands:
            command = [sys.executable, "-m", "django", "run_durable_worker", *flags]
            stack.enter_context(Process(command, stderr=subprocess.DEVNULL))
        stage.until(lambda: stage.one("SELECT count(*) FROM durable_tasks_worker") == setup.workers)
        handle = hang.start(path)
        stage.until(lambda: arrivals(path))
        # Deaths do not keep time with the heartbeat.
        time.sleep(random.uniform(0, HEARTBEAT_SECONDS))
        killed_at = time.time()
        os.kill(arrivals(path)[0][0], signal.SIGKILL)
        handle.result(stage.PATIENCE)
        return arrivals(path)[1][1] - killed_at


def main() -> int:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 5
    os.environ["BENCH_DATABASE_URL"] = os.environ["DATABASE_URL"]
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.ours.settings"
    django.setup()
    call_command("migrate", verbosity=0)
    os.environ["BENCH_DURABLE_TASKS"] = json.dumps({"IMPORTS": ["benchmarks.takeover"]})
    missed = False
    for setup in SETUPS:
        seconds = [measure(setup) for _ in range(rounds)]
        missed |= max(seconds) > setup.target
        print(
            f"{setup.name}: {median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), "
            f"target {setup.target:g} s",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
