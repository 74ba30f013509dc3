"""Creating executions."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from durable_tasks.storage import clock, db, hints
from durable_tasks.storage.clock import MOMENT, NOW
from durable_tasks.storage.rows import NewExecution

_COLUMNS = f"""
id uuid, task_name text, queue text, priority int, arguments text, captured text, tags jsonb,
parent_id uuid, detached bool, map_id uuid, map_index int, map_limit int, dedupe_key text,
dedupe_round int, {clock.MOMENT_COLUMNS}
"""

_INSERT = f"""
INSERT INTO durable_tasks_execution (
    id, task_name, queue, priority, arguments, tags, parent_id, detached, watched, map_id,
    map_index, map_limit, held, dedupe_key, dedupe_round, created_at, created_xid, ready_at,
    wake_at, captured
)
SELECT id, task_name, queue, priority, arguments, tags, parent_id, coalesce(detached, false),
    parent_id IS NOT NULL, map_id, map_index, map_limit, held, dedupe_key, dedupe_round, {NOW},
    {db.XID}, CASE WHEN due IS NULL AND NOT held THEN {NOW} END, due, captured
FROM {db.given(_COLUMNS)},
    LATERAL (
        SELECT coalesce(map_index >= map_limit, false) AS held,
            CASE WHEN {MOMENT} > {NOW} THEN {MOMENT} END AS due
    ) derived
"""

# The commonest start, at a fraction of the cost of planning the general one.
_INSERT_READY = f"""
INSERT INTO durable_tasks_execution
    (id, task_name, queue, priority, arguments, captured, tags, created_at, created_xid, ready_at)
VALUES (%s::uuid, %s::text, %s::text, %s::int, %s::text, %s::text, %s::jsonb,
    {NOW}, {db.XID}, {NOW})
"""

_HOLDERS = f"""
SELECT
    (SELECT id FROM durable_tasks_execution
     WHERE task_name = %(task)s AND dedupe_key = %(key)s AND status IN {db.LIVE} LIMIT 1),
    latest.id, latest.dedupe_round
FROM (
    SELECT id, dedupe_round FROM durable_tasks_execution
    WHERE task_name = %(task)s AND dedupe_key = %(key)s ORDER BY dedupe_round DESC LIMIT 1
) latest
"""

_id_lock = threading.Lock()
_last_tick = 0


def new_id() -> UUID:
    """A version 7 UUID. One process's ids ascend, so equal priorities run in starting order."""
    global _last_tick
    with _id_lock:
        tick = _last_tick = max(time.time_ns() * 4096 // 1_000_000, _last_tick + 1)
    random = int.from_bytes(os.urandom(8)) >> 2
    return UUID(int=(tick >> 12) << 80 | 7 << 76 | (tick & 0xFFF) << 64 | 2 << 62 | random)


def insert(executions: Sequence[NewExecution]) -> None:
    """Add executions with one statement, in the caller's transaction."""
    if len(executions) == 1 and not (only := executions[0]).delay and not only.parent_id:
        tags = only.tags and db.pack(only.tags)
        db.query_often(_INSERT_READY, [*only[:6], tags])
    elif executions:
        db.apply(_INSERT, [_row(execution) for execution in executions])
    if executions:
        _hint(executions)


def insert_unless_duplicate(execution: NewExecution, key: str, *, while_live: bool) -> UUID:
    """Add the execution unless another holds the key. Returns the id of the one that does."""
    while True:
        holders = db.query(_HOLDERS, {"task": execution.task_name, "key": key})
        live, latest, last_round = holders[0] if holders else (None, None, 0)
        holder: UUID | None = live if while_live else live or latest
        if holder:
            return holder
        row = _row(execution) | {"dedupe_key": key, "dedupe_round": last_round + 1}
        if db.apply(_INSERT + "ON CONFLICT DO NOTHING RETURNING 1", [row]):
            _hint([execution])
            return execution.id


def _row(execution: NewExecution) -> dict[str, Any]:
    row = {name: value for name, value in execution._asdict().items() if value is not None}
    if row.pop("delay", None) is not None:
        row |= clock.moment_columns(execution.delay)
    return row


def _hint(executions: Sequence[NewExecution]) -> None:
    hints.after_commit(hints.Hint.READY)
    for delay in {execution.delay for execution in executions}:
        if delay:
            hints.timer_set(delay)
