"""What has happened to a worker's executions while they run. It takes no lock."""

from typing import NamedTuple
from uuid import UUID

from durable_tasks.storage.postgres import db

_READ = """
SELECT id, claim, cancellation IS NOT DISTINCT FROM 'requested', news FROM durable_tasks_execution
WHERE worker_id = %s::uuid AND (%s::bool OR news > 0 OR cancellation = 'requested')
"""


class News(NamedTuple):
    is_asked_to_cancel: bool
    deliveries: int


def read(worker_id: UUID, *, of_all: bool) -> dict[tuple[UUID, int], News]:
    """By execution and token. With `of_all`, a claim that is missing is lost."""
    return {row[:2]: News(*row[2:]) for row in db.query(_READ, [worker_id, of_all])}
