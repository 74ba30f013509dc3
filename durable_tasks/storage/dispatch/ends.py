"""Telling those who wait for an execution, or for a whole map, that it has ended.

The caller holds the dispatch lock. `retry()` takes that too, so what has ended stays ended.
"""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from durable_tasks.states import Job
from durable_tasks.storage import locks, set_aside
from durable_tasks.storage.dispatch import deliveries
from durable_tasks.storage.dispatch.deliveries import Delivery
from durable_tasks.storage.dispatch.matching import Outgoing
from durable_tasks.storage.executions import maps
from durable_tasks.storage.locks import Patience
from durable_tasks.storage.postgres import db


class Watcher(NamedTuple):
    subscription_id: int
    execution_id: UUID
    target: UUID
    is_map: bool


WATCHER = """
SELECT id, execution_id, target, EXISTS (
    SELECT FROM durable_tasks_execution child
    WHERE child.parent_id = sub.execution_id AND child.map_id = sub.target OFFSET 0
) FROM durable_tasks_subscription sub
"""

_SIZE = "coalesce(octet_length(result), 0) + coalesce(octet_length(error), 0) + 50"

# The targets that have ended or are gone, each with the size of its outcomes.
_ENDED = f"""
SELECT sub.target, coalesce(size, 0) FROM (
    SELECT * FROM {db.given("execution_id uuid, target uuid")} WHERE NOT EXISTS (
        SELECT FROM durable_tasks_execution
        WHERE map_id = given.target AND status IN {db.LIVE} OFFSET 0
    )
    OFFSET 0
) sub, LATERAL (
    SELECT sum({_SIZE})::bigint AS size FROM {deliveries.TARGETS}
    HAVING count(*) = count(finished_at)
) ended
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
    maps.let_in({map_id for _, map_id in in_maps})
    rows = db.query(
        f"{WATCHER} WHERE target = ANY(%s::uuid[]) AND state <> 'looking_back'",
        [db.array(sequences)],
    )
    return _deliveries([Watcher(*row) for row in rows], sequences)


def look_up(watchers: Sequence[Watcher], patience: Patience) -> None:
    """Serve new watchers whose target has ended, and have the other targets announce theirs."""
    # With the targets locked, each has either ended already or will find itself watched.
    busy = locks.take({id_ for w in watchers for id_ in (w.target, w.execution_id)}, patience).busy
    kept_out = {w for w in watchers if w.target in busy or w.execution_id in busy}
    set_aside.note(Job.LOOK_BACK, [watcher.subscription_id for watcher in kept_out])
    watchers = [watcher for watcher in watchers if watcher not in kept_out]
    db.query(
        "UPDATE durable_tasks_execution SET watched = true "
        "WHERE id = ANY(%s::uuid[]) AND NOT watched",
        [db.array(watcher.target for watcher in watchers if not watcher.is_map)],
    )
    maps.let_in({watcher.target for watcher in watchers if watcher.is_map})
    deliveries.deliver(
        _deliveries(watchers, {}), [(w.subscription_id, w.execution_id) for w in watchers]
    )


def _deliveries(watchers: Sequence[Watcher], sequences: dict[UUID, int]) -> list[Delivery]:
    targets = {w.target: {"execution_id": w.execution_id, "target": w.target} for w in watchers}
    ended = dict(db.apply(_ENDED, list(targets.values())))
    return [
        Delivery(w.subscription_id, w.execution_id, sequences.get(w.target), None, ended[w.target])
        for w in watchers
        if w.target in ended
    ]
