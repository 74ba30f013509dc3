"""Telling those who wait for an execution, or for a whole map, that it has ended.

The caller holds the dispatch lock. `retry()` takes that too, so what has ended stays ended.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from durable_tasks.storage import db, deliveries, hints, locks
from durable_tasks.storage.audience import Outgoing
from durable_tasks.storage.clock import NOW
from durable_tasks.storage.deliveries import Delivery
from durable_tasks.values.errors import ErrorInfo


class Watcher(NamedTuple):
    subscription_id: int
    execution_id: UUID
    target: UUID
    is_map: bool


class _End(NamedTuple):
    at: datetime
    # A JSON list with an `_OUTCOME` for each execution.
    payload: str


_OUTCOME = "json_build_array(id, status, result, error, cancel_reason)"

WATCHER = """
SELECT id, execution_id, target, EXISTS (
    SELECT FROM durable_tasks_execution child
    WHERE child.parent_id = sub.execution_id AND child.map_id = sub.target OFFSET 0
) FROM durable_tasks_subscription sub
"""

_EXECUTIONS = f"""
SELECT id, finished_at,
    CASE WHEN finished_at IS NOT NULL THEN json_build_array({_OUTCOME})::text END
FROM durable_tasks_execution WHERE id = ANY(%s::uuid[])
"""

_MAPS = f"""
SELECT given.map_id, ended.* FROM {db.given("parent_id uuid, map_id uuid")}, LATERAL (
    SELECT max(finished_at), json_agg({_OUTCOME} ORDER BY map_index)::text
    FROM durable_tasks_execution child
    WHERE (child.parent_id, child.map_id) = (given.parent_id, given.map_id) AND NOT EXISTS (
        SELECT FROM durable_tasks_execution live
        WHERE live.map_id = given.map_id AND live.status IN {db.LIVE}
    )
) ended
"""

# Held children are in no worker's batch, so locking them out of id order cannot deadlock.
_LET_IN = f"""
UPDATE durable_tasks_execution
SET held = false, ready_at = CASE WHEN wake_at IS NULL THEN {NOW} END
WHERE held AND id = ANY(ARRAY(
    SELECT next.id FROM unnest(%s::uuid[]) maps (id), LATERAL (
        SELECT map_limit FROM durable_tasks_execution
        WHERE map_id = maps.id AND held AND status IN {db.LIVE} ORDER BY map_index LIMIT 1
    ) waiting, LATERAL (
        SELECT count(*) AS count FROM durable_tasks_execution
        WHERE map_id = maps.id AND NOT held AND status IN {db.LIVE}
    ) admitted, LATERAL (
        SELECT id FROM durable_tasks_execution
        WHERE map_id = maps.id AND held AND status IN {db.LIVE}
        ORDER BY map_index LIMIT greatest(waiting.map_limit - admitted.count, 0)
    ) next
))
RETURNING 1
"""


def announced(events: Sequence[Outgoing]) -> list[Delivery]:
    """The deliveries that these announcements of ends call for."""
    if not events:
        return []
    sequences = {event.subject: event.sequence for event in events if event.subject}
    in_maps = db.query(
        "SELECT id, map_id FROM durable_tasks_execution WHERE id = ANY(%s::uuid[])",
        [db.array(sequences)],
    )
    in_maps = [(id_, map_id) for id_, map_id in in_maps if map_id]
    sequences |= {map_id: sequences[id_] for id_, map_id in in_maps}
    let_in({map_id for _, map_id in in_maps})
    rows = db.query(
        f"{WATCHER} WHERE target = ANY(%s::uuid[]) AND state <> 'looking_back'",
        [db.array(sequences)],
    )
    return _deliveries([Watcher(*row) for row in rows], sequences)


def look_up(watchers: Sequence[Watcher]) -> None:
    """Serve new watchers whose target has ended, and have the other targets announce theirs."""
    targets = {watcher.target for watcher in watchers if not watcher.is_map}
    # With the targets locked, each has either ended already or will find itself watched.
    locks.lock_executions(targets | {watcher.execution_id for watcher in watchers})
    db.query(
        "UPDATE durable_tasks_execution SET watched = true "
        "WHERE id = ANY(%s::uuid[]) AND NOT watched",
        [db.array(targets)],
    )
    let_in({watcher.target for watcher in watchers if watcher.is_map})
    deliveries.deliver(
        _deliveries(watchers, {}), [(w.subscription_id, w.execution_id) for w in watchers]
    )


def let_in(map_ids: Collection[UUID]) -> None:
    """Release as many of these maps' held children as their limits have room for."""
    if map_ids and db.query(_LET_IN, [db.array(map_ids)]):
        hints.after_commit(hints.Hint.READY)


def _deliveries(watchers: Sequence[Watcher], sequences: dict[UUID, int]) -> list[Delivery]:
    maps = [{"parent_id": w.execution_id, "map_id": w.target} for w in watchers if w.is_map]
    rows = db.apply(_MAPS, maps)
    if targets := {watcher.target for watcher in watchers if not watcher.is_map}:
        rows += db.query(_EXECUTIONS, [db.array(targets)])
    ends = {id_: _End(at, payload) if at else None for id_, at, payload in rows}
    ends |= {target: _vanished(target) for target in targets - ends.keys()}
    return [
        Delivery(
            w.subscription_id, w.execution_id, sequences.get(w.target), None, end.at, end.payload
        )
        for w in watchers
        if (end := ends[w.target])
    ]


def _vanished(execution_id: UUID) -> _End:
    """An execution that was deleted will never end, and nobody should wait for that."""
    error = ErrorInfo("ExecutionNotFound", f"Execution {execution_id} no longer exists.")
    ((now,),) = db.query(f"SELECT {NOW}")
    return _End(now, db.pack([[execution_id, "failed", None, error.dumps(), ""]]))
