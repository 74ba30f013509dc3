"""Replaying the executions that wait in a race after their task's code has changed.

Nothing else would wake them to subscribe to a branch that the race has gained.
"""

from collections.abc import Collection, Mapping

from durable_tasks.storage import db, hints, locks
from durable_tasks.storage.clock import NOW

BATCH = 1_000
_FROM_THE_TOP = 2**63 - 1

_NOTE = f"""
INSERT INTO durable_tasks_taskcode AS code (task_name, fingerprint)
SELECT * FROM {db.given("task_name text, fingerprint text")}
WHERE fingerprint IS DISTINCT FROM (
    SELECT fingerprint FROM durable_tasks_taskcode WHERE task_name = given.task_name
)
ON CONFLICT (task_name) DO UPDATE
SET fingerprint = excluded.fingerprint, refresh_below = {_FROM_THE_TOP}
"""

# Not while a worker with other code could claim them, and register the old branches again.
_DUE = f"""
SELECT task_name, refresh_below FROM durable_tasks_taskcode code
WHERE refresh_below IS NOT NULL AND task_name = ANY(%s::text[]) AND NOT EXISTS (
    SELECT FROM durable_tasks_worker JOIN durable_tasks_release ON digest = release
    WHERE fingerprints ->> task_name <> code.fingerprint AND heartbeat_at + lease > {NOW}
)
FOR UPDATE SKIP LOCKED
"""

_NEXT = """
SELECT id, execution_id, race_step_key IS NOT NULL AND (
    SELECT task_name FROM durable_tasks_execution WHERE id = execution_id
) = ANY(%s::text[])
FROM durable_tasks_subscription WHERE id < %s::bigint ORDER BY id DESC LIMIT %s::int
"""

_WAKE = f"""
UPDATE durable_tasks_execution
SET status = 'pending', ready_at = {NOW}, wake_at = NULL, waiting_on = NULL
WHERE id = ANY(%s::uuid[]) AND status = 'waiting'
"""

_MOVE = """
UPDATE durable_tasks_taskcode SET refresh_below = %s::bigint WHERE task_name = ANY(%s::text[])
"""


def note_code(fingerprints: Mapping[str, str]) -> None:
    db.apply(_NOTE, [{"task_name": n, "fingerprint": f} for n, f in fingerprints.items()])


def request(task_names: Collection[str]) -> None:
    """Have the workers refresh these tasks' races although their own modules are unchanged."""
    db.query(_MOVE, [_FROM_THE_TOP, db.text_array(list(task_names))])


def refresh(task_names: Collection[str]) -> bool:
    """Wake the next batch. Returns whether more is to come."""
    with db.transaction():
        due = dict(db.query(_DUE, [db.text_array(list(task_names))]))
        if not due:
            return False
        names = db.text_array(list(due))
        rows = db.query(_NEXT, [names, max(due.values()), BATCH])
        if racing := {execution_id for _, execution_id, wanted in rows if wanted}:
            locks.lock_executions(racing)
            db.query(_WAKE, [db.array(racing)])
            hints.after_commit(hints.Hint.READY)
        more = len(rows) == BATCH
        db.query(_MOVE, [rows[-1][0] if more else None, names])
    return more
