"""Debouncing: a burst of starts becomes one execution, with the last arguments."""

from collections.abc import Sequence
from uuid import UUID

from durable_tasks.storage import db, hints, starts
from durable_tasks.storage.clock import NOW
from durable_tasks.storage.rows import Claim, NewExecution
from durable_tasks.values.flow import Debounce

_LATEST = f"""
SELECT execution_id, round, due_at > {NOW} AND (
    SELECT status = 'pending' OR status = 'running' FROM durable_tasks_execution
    WHERE id = execution_id
)
FROM durable_tasks_burst WHERE task_name = %(task)s AND key = %(key)s ORDER BY round DESC LIMIT 1
"""

_AFTER_WAIT = f"{NOW} + make_interval(secs => %(wait)s::float8)"

# Once it is due nobody touches it again, so starts that never pause cannot keep it locked.
_EXTEND = f"""
UPDATE durable_tasks_burst SET arguments = %(arguments)s, due_at = least({_AFTER_WAIT}, latest_at)
WHERE execution_id = %(id)s AND due_at > {NOW} RETURNING 1
"""

_BEGIN = f"""
INSERT INTO durable_tasks_burst (execution_id, task_name, key, round, arguments, due_at, latest_at)
VALUES (%(id)s, %(task)s, %(key)s, %(round)s, %(arguments)s, {_AFTER_WAIT},
    {NOW} + make_interval(secs => %(max_wait)s::float8))
ON CONFLICT DO NOTHING RETURNING 1
"""

_CLOSE = f"""
WITH closed AS (
    DELETE FROM durable_tasks_burst WHERE execution_id = ANY(ARRAY(
        SELECT execution_id FROM durable_tasks_burst
        WHERE execution_id = ANY(%s::uuid[]) AND due_at <= {NOW} FOR UPDATE SKIP LOCKED
    ))
    RETURNING execution_id, arguments
)
UPDATE durable_tasks_execution execution SET arguments = closed.arguments, debounced = false
FROM closed WHERE {db.by_key("execution.id", "closed.execution_id")}
RETURNING execution.id, execution.arguments
"""

_POSTPONE = f"""
UPDATE durable_tasks_execution
SET status = 'pending', worker_id = NULL, claim = NULL, started_at = NULL, ready_at = NULL,
    wake_at = greatest(
        (SELECT due_at FROM durable_tasks_burst WHERE execution_id = id),
        {NOW} + interval '0.1 seconds'
    )
WHERE id = ANY(%s::uuid[])
RETURNING wake_at - {NOW}
"""


def start(execution: NewExecution, debounce: Debounce) -> UUID:
    """Join the open burst or begin one, in the caller's transaction. Returns its execution."""
    params = {
        "task": execution.task_name,
        "key": debounce.key,
        "arguments": execution.arguments,
        "wait": debounce.wait.total_seconds(),
        "max_wait": debounce.max_wait and debounce.max_wait.total_seconds(),
    }
    with db.user_transaction():
        while True:
            rows = db.query(_LATEST, params)
            holder, last_round, is_open = rows[0] if rows else (execution.id, 0, False)
            if is_open and db.query(_EXTEND, params | {"id": holder}):
                return holder
            begin = params | {"id": execution.id, "round": last_round + 1}
            if not is_open and db.query(_BEGIN, begin):
                starts.insert([execution._replace(delay=debounce.wait, debounced=True)])
                return execution.id


def close(claims: Sequence[Claim]) -> list[Claim]:
    """Of fresh claims, in their own transaction: put back those whose burst goes on."""
    debounced = {claim.execution_id: claim for claim in claims if claim.debounced}
    if not debounced:
        return list(claims)
    for id_, arguments in db.query(_CLOSE, [db.array(debounced)]):
        debounced.pop(id_).arguments = arguments
    # Extended since, or being extended by a start that has not committed yet.
    for (delay,) in db.query(_POSTPONE, [db.array(debounced)]) if debounced else ():
        hints.timer_set(delay)
    return [claim for claim in claims if claim.execution_id not in debounced]


def end_now(execution_id: UUID) -> None:
    db.query(
        f"UPDATE durable_tasks_burst SET due_at = {NOW} WHERE execution_id = ("
        "SELECT execution_id FROM durable_tasks_burst WHERE execution_id = %s::uuid "
        "FOR UPDATE SKIP LOCKED)",
        [execution_id],
    )
