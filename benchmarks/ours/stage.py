"""What every workload needs: empty tables, a worker process, and the database's word on it."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import connection

PATIENCE = 600.0


def one(sql: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def empty_tables() -> None:
    models = apps.get_app_config("durable_tasks").get_models()
    one(f"TRUNCATE {', '.join(model._meta.db_table for model in models)}")


def until(condition: Callable[[], object], pause: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the workload has not finished after {PATIENCE:.0f} s")
        time.sleep(pause)


def until_count(status: str, count: int) -> None:
    sql = f"SELECT count(*) FROM durable_tasks_execution WHERE status = '{status}'"
    until(lambda: one(sql) >= count, pause=0.2)


def seconds_at_work() -> float:
    """From the first claim to the last end, so that the process's start-up is left out."""
    span = "SELECT max(finished_at) - min(started_at) FROM durable_tasks_execution"
    return float(one(span).total_seconds())


@contextmanager
def worker(*flags: str) -> Iterator[Path]:
    """A worker process with its default logging. Yields the file that it logs to."""
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        command = [sys.executable, "-m", "django", "run_durable_worker", *flags]
        process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            yield Path(log.name)
        finally:
            process.terminate()
            if process.wait():
                raise RuntimeError(f"the worker failed:\n{Path(log.name).read_text()[-2000:]}")
