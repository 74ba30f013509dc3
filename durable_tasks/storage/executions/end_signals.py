"""Telling signal receivers of ends that no run of the body was there for."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connections

from durable_tasks import signals
from durable_tasks.states import Status
from durable_tasks.storage.postgres import db
from durable_tasks.values.errors import ErrorInfo

_ENDED = """
SELECT status, error, id, task_name, queue, created_at, attempt, parent_id
FROM durable_tasks_execution WHERE id = ANY(%s::uuid[])
"""

# It starts its thread on first use.
_aside = ThreadPoolExecutor(1, "durable-signals")


def after_commit(execution_ids: Collection[UUID]) -> None:
    if execution_ids and signals.execution_finished.receivers:
        ends = db.query(_ENDED, [db.array(execution_ids)])
        db.on_commit(partial(_hand_over if db.has_session() else _send, ends), even_in_tests=True)


def _hand_over(ends: list[Any]) -> None:
    """A receiver must neither hold up one of the engine's threads nor use its connection."""
    _aside.submit(_send, ends)
    _aside.submit(connections.close_all)


def _send(ends: list[Any]) -> None:
    for status, error, *info in ends:
        signals.ExecutionInfo(*info)._send(
            signals.execution_finished,
            status=Status(status),
            error=ErrorInfo.loads(error) if status == Status.FAILED else None,
        )
