"""Telling signal receivers of ends that no run of the body was there for."""

from collections.abc import Collection
from functools import partial
from uuid import UUID

from durable_tasks import signals
from durable_tasks.states import Status
from durable_tasks.storage import db
from durable_tasks.values.errors import ErrorInfo

_ENDED = """
SELECT status, error, id, task_name, queue, created_at, attempt, parent_id
FROM durable_tasks_execution WHERE id = ANY(%s::uuid[])
"""


def after_commit(execution_ids: Collection[UUID]) -> None:
    if execution_ids and signals.execution_finished.receivers:
        for status, error, *info in db.query(_ENDED, [db.array(execution_ids)]):
            described = ErrorInfo.loads(error) if status == Status.FAILED else None
            send = signals.ExecutionInfo(*info)._send
            finished = signals.execution_finished
            db.on_commit(
                partial(send, finished, status=Status(status), error=described), even_in_tests=True
            )
