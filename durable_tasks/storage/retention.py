"""Removing old executions and events, in batches small enough to hold nobody up."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from durable_tasks.storage import db, locks
from durable_tasks.storage.clock import NOW

BATCH = 500
# A batch also ends with the execution that brings its records and children to this many.
MAX_ROWS = 10_000


class Batch(NamedTuple):
    examined: int
    removed: int


def _ago(name: str) -> str:
    return f"{NOW} - make_interval(secs => %({name})s::float8)"


_OLD_EXECUTIONS = f"""
SELECT finished_at, id FROM durable_tasks_execution
WHERE finished_at < {_ago("age")} AND (finished_at, id) > (%(at)s::timestamptz, %(id)s::uuid)
ORDER BY finished_at, id LIMIT %(batch)s::int
"""

_FITTING = """
SELECT place FROM unnest(%s::uuid[]) WITH ORDINALITY old (id, place), LATERAL (
    SELECT FROM durable_tasks_step WHERE execution_id = old.id
    UNION ALL
    SELECT FROM durable_tasks_execution WHERE parent_id = old.id
    OFFSET 0
) owned
OFFSET %s::int - 1 LIMIT 1
"""

# Kept: what someone waits for; a parent of live children; a start that a rate still counts;
# and the children of a parent that may yet replay or retry them.
# The age is spelt so that no plan can read the whole index of ended executions for it.
_UNNEEDED = f"""
SELECT id FROM durable_tasks_execution old
WHERE id = ANY(%(ids)s::uuid[]) AND coalesce(finished_at, 'infinity') < {_ago("age")}
    AND (rate_group IS NULL OR started_at < {_ago("window")})
    AND NOT EXISTS (SELECT FROM durable_tasks_subscription WHERE target = old.id OFFSET 0)
    AND NOT EXISTS (
        SELECT FROM durable_tasks_execution
        WHERE parent_id = old.id AND finished_at IS NULL OFFSET 0
    )
    AND NOT EXISTS (
        SELECT FROM durable_tasks_execution parent
        WHERE id = old.parent_id AND status NOT IN ('succeeded', 'cancelled') AND NOT EXISTS (
            SELECT FROM durable_tasks_step
            WHERE execution_id = parent.id AND continuation = parent.continuation - 1 AND key = ''
                AND created_at > old.created_at
            OFFSET 0
        )
        OFFSET 0
    )
"""

_OWNED = ("step", "subscription", "failedattempt", "progress", "burst")

_OLD_EVENTS = f"""
SELECT id, emitted_at < {_ago("age")} FROM durable_tasks_emittedevent
WHERE id > %(id)s::bigint ORDER BY id LIMIT %(batch)s::int
"""

# What a look-back, a full mailbox, or the retry of a wait that timed out may still ask for.
_STILL_WANTED = """
SELECT name, min(since) FROM (
    SELECT event_name AS name, least(since, created_at) AS since
    FROM durable_tasks_subscription WHERE state IN ('looking_back', 'full')
    UNION ALL
    SELECT named #>> '{}', step.created_at FROM durable_tasks_execution failed,
        LATERAL (
            SELECT FROM durable_tasks_step
            WHERE id = failed.failed_step_id AND status = 'timed_out' OFFSET 0
        ) timed_out,
        LATERAL (
            SELECT created_at, detail FROM durable_tasks_step
            WHERE execution_id = failed.id AND continuation = failed.continuation OFFSET 0
        ) step,
        jsonb_path_query(detail::jsonb, 'strict $.**.interest.event_name') named
    WHERE failed.status = 'failed'
) wanted GROUP BY name
"""

_UNRECEIVED = """
FROM durable_tasks_emittedevent event
WHERE id = ANY(%(ids)s::bigint[]) AND state <> 'pending'
    AND NOT EXISTS (SELECT FROM durable_tasks_step WHERE event_id = event.id OFFSET 0)
    AND (dispatched_at >= (%(wanted)s::jsonb ->> name)::timestamptz) IS NOT TRUE
"""


def prune_executions(
    age: timedelta, rate_window: timedelta, *, dry_run: bool = False
) -> Iterator[Batch]:
    """One pass over the executions that ended more than `age` ago, a transaction per batch."""
    after = (datetime(1970, 1, 1, tzinfo=UTC), UUID(int=0))
    params = {"age": age.total_seconds(), "window": rate_window.total_seconds(), "batch": BATCH}
    while True:
        with db.transaction():
            old = db.query(_OLD_EXECUTIONS, params | {"at": after[0], "id": after[1]})
            if not old:
                return
            for (fitting,) in db.query(_FITTING, [db.array(id_ for _, id_ in old), MAX_ROWS]):
                old = old[:fitting]
            after = old[-1]
            ids = [id_ for _, id_ in old]
            if not dry_run:
                # Keeps out `retry()` and new watchers, either of which would need them after all.
                locks.lock_dispatch()
                locks.lock_executions(ids)
            unneeded = [id_ for (id_,) in db.query(_UNNEEDED, params | {"ids": db.array(ids)})]
            if unneeded and not dry_run:
                _delete_executions(db.array(unneeded))
        yield Batch(len(old), len(unneeded))


def _delete_executions(ids: str) -> None:
    for table in _OWNED:
        db.query(f"DELETE FROM durable_tasks_{table} WHERE execution_id = ANY(%s::uuid[])", [ids])
    db.query("DELETE FROM durable_tasks_execution WHERE id = ANY(%s::uuid[])", [ids])
    db.query(
        "UPDATE durable_tasks_execution SET parent_id = NULL WHERE parent_id = ANY(%s::uuid[])",
        [ids],
    )


def prune_events(age: timedelta, *, dry_run: bool = False) -> Iterator[Batch]:
    """One pass over the events older than `age`, removing those that no kept execution received."""
    after, wanted = 0, None
    params = {"age": age.total_seconds(), "batch": BATCH}
    while True:
        with db.transaction():
            rows = db.query(_OLD_EVENTS, params | {"id": after})
            # Ids follow time closely enough that a whole batch of young ones ends the pass.
            if not (old := [id_ for id_, is_old in rows if is_old]):
                return
            after = rows[-1][0]
            wanted = wanted or db.pack(dict(db.query(_STILL_WANTED)))
            sql = f"SELECT 1 {_UNRECEIVED}" if dry_run else f"DELETE {_UNRECEIVED} RETURNING 1"
            removed = len(db.query(sql, {"ids": db.array(old), "wanted": wanted}))
        yield Batch(len(old), removed)
