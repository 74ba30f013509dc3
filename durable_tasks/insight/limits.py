"""Executions that wait behind a concurrency limit or a rate. They are not backlog."""

from dataclasses import dataclass

from durable_tasks.insight.reading import by_index
from durable_tasks.storage.executions import limits
from durable_tasks.storage.postgres import db

MAX_GROUPS = 25
COUNT_LIMIT = 1_000

_GROUPS = f"""
{limits.WITH_PARKED_GROUPS}
SELECT parked_behind, task_name, (
    SELECT count(*) FROM (
        SELECT FROM durable_tasks_execution
        WHERE parked_behind = groups.parked_behind LIMIT {COUNT_LIMIT}
    ) counted
) FROM groups LIMIT {MAX_GROUPS}
"""


@dataclass(frozen=True)
class Line:
    task_name: str
    behind: str
    count: int
    capped: bool


def lines() -> list[Line]:
    """Of the first `MAX_GROUPS` groups by name."""
    with by_index():
        groups = db.query(_GROUPS)
    return [
        Line(task_name, in_words(group, task_name), count, count >= COUNT_LIMIT)
        for group, task_name, count in groups
    ]


def in_words(group: str, task_name: str) -> str:
    """As in "the concurrency limit for 'acme'"."""
    if group.startswith(limits.UNGROUPED):
        return "others whose key is still to be computed"
    kind, _, rest = group.partition(" ")
    key = rest.removeprefix(task_name).strip()
    rule = "the rate limit" if kind == "rate" else "the concurrency limit"
    return f"{rule} for {key!r}" if key else rule
