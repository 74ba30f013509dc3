"""Reading and writing the records of `ctx` calls. Writers hold the execution's lock."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from durable_tasks.storage.postgres import clock, db
from durable_tasks.storage.postgres.clock import MOMENT, NOW
from durable_tasks.storage.rows import (
    ADDRESS,
    ADDRESS_COLUMNS,
    Record,
    step_at,
)

RECORD = ", ".join(f"step.{name}" for name in Record._fields)

_COLUMNS = f"""
{ADDRESS_COLUMNS}, kind text, status text, result text, error text, detail text, attempts int,
fingerprint text, elapsed float8, {clock.MOMENT_COLUMNS}
"""

_UPSERT = f"""
INSERT INTO durable_tasks_step AS step (
    {ADDRESS}, ordinal, kind, status, result, error, detail, attempts, fingerprint, created_at,
    deadline, finished_at
)
SELECT {ADDRESS}, ordinal, kind, status, result, error, detail, coalesce(attempts, 0),
    coalesce(fingerprint, ''), {NOW} - make_interval(secs => coalesce(elapsed, 0)), {MOMENT},
    CASE WHEN status <> 'open' THEN {NOW} END
FROM {db.given(_COLUMNS)}
ON CONFLICT ({ADDRESS}, ordinal) DO UPDATE
SET status = excluded.status, result = excluded.result, error = excluded.error,
    detail = coalesce(excluded.detail, step.detail),
    deadline = CASE excluded.status WHEN 'cancelled' THEN step.deadline ELSE excluded.deadline END,
    attempts = greatest(excluded.attempts, step.attempts), fingerprint = excluded.fingerprint,
    finished_at = excluded.finished_at
WHERE step.status = 'open'
RETURNING execution_id, id, created_at, deadline
"""

_READ = f"""
SELECT {RECORD} FROM {db.given(ADDRESS_COLUMNS)}
JOIN {step_at("step")} ON true
"""

_FAILED_ATTEMPT = "execution_id uuid, continuation int, key text, occurrence int, attempt int"

_LOG_FAILURES = f"""
INSERT INTO durable_tasks_failedattempt
    (execution_id, continuation, key, occurrence, attempt, error, failed_at)
SELECT execution_id, continuation, key, occurrence, attempt, error, {NOW}
FROM {db.given(f"{_FAILED_ATTEMPT}, error text")}
"""


class Stored(NamedTuple):
    record: Record
    # False if the call already had an outcome, as when a commit is repeated.
    is_new: bool


def upsert(rows: Sequence[dict[str, Any]]) -> list[Stored]:
    """Write one record per execution. An outcome that is already there is never replaced."""
    written = {row[0]: row[1:] for row in db.apply(_UPSERT, rows)}
    stored = []
    for row in rows:
        if row["execution_id"] not in written:
            stored.append(Stored(Record(*db.apply(_READ, [row])[0]), is_new=False))
            continue
        id_, created_at, deadline = written[row["execution_id"]]
        record = Record(
            id_,
            row["kind"],
            row["status"],
            row.get("result"),
            row.get("error"),
            row.get("attempts", 0),
            row.get("fingerprint", ""),
            created_at,
            deadline,
        )
        stored.append(Stored(record, is_new=True))
    return stored


def log_failures(rows: Sequence[dict[str, Any]]) -> None:
    db.apply(_LOG_FAILURES, rows)


def flag_changed_arguments(record_ids: Sequence[int]) -> None:
    db.query(
        "UPDATE durable_tasks_step SET arguments_changed = true WHERE id = ANY(%s::bigint[])",
        [db.array(record_ids)],
    )
