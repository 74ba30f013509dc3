"""Progress reports."""

import json
from collections.abc import Sequence
from uuid import UUID

from durable_tasks.storage import db
from durable_tasks.storage.clock import NOW
from durable_tasks.storage.writes import Report

_READ = """
SELECT execution_id, fields, position FROM durable_tasks_progress
WHERE execution_id = ANY(%s::uuid[])
"""

_WRITE = f"""
INSERT INTO durable_tasks_progress (execution_id, fields, position, reported_at)
SELECT *, {NOW} FROM {db.given("execution_id uuid, fields text, position text")}
ON CONFLICT (execution_id) DO UPDATE
SET fields = excluded.fields, position = excluded.position, reported_at = excluded.reported_at
"""


def merge(reports: Sequence[Report]) -> None:
    """Lay each report over the earlier ones. The caller holds the executions' locks."""
    rows = db.query(_READ, [db.array(report.claim.execution_id for report in reports)])
    stored = {id_: (json.loads(fields), tuple(json.loads(at))) for id_, fields, at in rows}
    merged = {}
    for report in reports:
        id_ = report.claim.execution_id
        fields, position = stored.get(id_, ({}, ()))
        if report.is_new or report.position > position:
            merged[id_] = stored[id_] = (fields | report.fields, report.position or position)
    db.apply(
        _WRITE,
        [
            {"execution_id": id_, "fields": db.pack(fields), "position": db.pack(position)}
            for id_, (fields, position) in merged.items()
        ],
    )


def read(execution_id: UUID) -> dict[str, str]:
    rows = db.query(_READ, [db.array([execution_id])])
    fields: dict[str, str] = json.loads(rows[0][1]) if rows else {}
    return fields
