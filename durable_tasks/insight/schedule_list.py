"""The schedules, and whether each will fire."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import OuterRef, Q, Subquery

from durable_tasks.insight import load, reading, stored
from durable_tasks.insight.pages import Page, newest
from durable_tasks.models import Execution, Schedule
from durable_tasks.values.errors import clean_text

WINDOW = 20_000


@dataclass(frozen=True)
class Query:
    # Part of its name, or of its task's.
    search: str = ""
    paused: bool | None = None


@dataclass(frozen=True)
class Listed:
    schedule: Schedule
    arguments: list[str]
    # Negative once it is overdue.
    until_tick: timedelta
    # Only a live worker that knows its task fires it.
    is_served: bool
    # None if it has not run, or that execution is no longer kept.
    last_status: str | None


def find(query: Query, *, before: int | None = None, limit: int = 50) -> Page[Listed]:
    last = Execution.objects.filter(id=OuterRef("last_execution_id"))
    rows = Schedule.objects.annotate(last_status=Subquery(last.values("status")))
    if term := clean_text(query.search):
        rows = rows.filter(Q(name__icontains=term) | Q(task_name__icontains=term))
    if query.paused is not None:
        rows = rows.filter(paused=query.paused)
    with reading.by_index():
        page: Page[Any] = newest(
            Schedule.objects.all(), rows, before=before, limit=limit, window=WINDOW
        )
        now = reading.now()
        known = {name for worker in load.workers() if worker.alive for name in worker.task_names}
    listed = [
        Listed(
            row,
            stored.arguments(row.arguments),
            reading.aware(row.next_tick) - now,
            row.task_name in known,
            row.last_status,
        )
        for row in page.rows
    ]
    return Page(listed, page.next, page.searched)
