"""For a script or a profile of this project alone: empty tables, a worker, and its progress."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import connection

from benchmarks.background import background
from benchmarks.checks import PATIENCE as PATIENCE
from benchmarks.checks import until as until

WORKER = [sys.executable, "-m", "django", "run_durable_worker"]


def one(sql: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def empty_tables() -> None:
    models = apps.get_app_config("durable_tasks").get_models()
    one(f"TRUNCATE {', '.join(model._meta.db_table for model in models)}")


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
    with background([*WORKER, *flags]) as running:
        yield running.log
        running.process.stop()
        if running.process.wait():
            raise running.failure()
