"""Working off the deliveries that dispatch has postponed, while dispatch goes on."""

from collections.abc import Sequence
from uuid import UUID

from durable_tasks.protocol import sizes
from durable_tasks.states import Job
from durable_tasks.storage import locks, set_aside
from durable_tasks.storage.dispatch import deliveries
from durable_tasks.storage.dispatch.deliveries import Delivery
from durable_tasks.storage.locks import Patience
from durable_tasks.storage.postgres import db

BATCH = 500

_DUE = set_aside.not_resting(Job.DELIVERY, "postponed.subscription_id")

ANY_DUE = f"""(
    SELECT true FROM durable_tasks_postponeddelivery postponed WHERE {_DUE} ORDER BY size LIMIT 1
) IS NOT NULL"""

# The smallest first, so that one which only met a lock is not left behind a heap of large ones.
_SMALLEST = f"""
SELECT subscription_id, execution_id, size FROM durable_tasks_postponeddelivery postponed
WHERE {_DUE} ORDER BY size, id LIMIT {BATCH}
"""

_LINES = f"""
SELECT line.* FROM unnest(%s::bigint[]) wanted, LATERAL (
    SELECT id, {", ".join(Delivery._fields)} FROM durable_tasks_postponeddelivery
    WHERE subscription_id = wanted ORDER BY id LIMIT %s::int
) line ORDER BY id
"""

_IS_NEEDED = """
SELECT id FROM durable_tasks_subscription WHERE id = ANY(%s::bigint[])
"""

_DELETE = "DELETE FROM durable_tasks_postponeddelivery WHERE id = ANY(%s::bigint[])"

_OWNER = """
SELECT execution_id FROM durable_tasks_postponeddelivery WHERE subscription_id = %s::bigint LIMIT 1
"""


def deliver() -> int | None:
    """Make some of them. Returns to how many subscriptions, or None if another worker is at it."""
    return set_aside.in_batches(
        Job.DELIVERY, lambda patience: _deliver(_next(), patience), _deliver_to, _next
    )


def _next() -> dict[int, UUID]:
    rows = sizes.fitting(db.query(_SMALLEST), lambda row: int(row[2]))
    return {subscription_id: execution_id for subscription_id, execution_id, _ in rows}


def _deliver_to(subscription_id: str) -> int | None:
    owners = {int(subscription_id): id_ for (id_,) in db.query(_OWNER, [subscription_id])}
    return _deliver(owners, Patience.SKIP)


def _deliver(owners: dict[int, UUID], patience: Patience) -> int | None:
    if not owners:
        return 0
    if not locks.try_lock_postponed():
        return None
    executions, busy = locks.take(set(owners.values()), patience)
    set_aside.note(Job.DELIVERY, [id_ for id_, owner in owners.items() if owner in busy])
    free = [id_ for id_, owner in owners.items() if owner not in busy]
    rows = db.query(_LINES, [db.array(free), max(4 * BATCH // len(owners), 1)])
    heads = dict(sizes.fitting([(row[0], Delivery(*row[1:])) for row in rows], _cost))
    deliveries.deliver_postponed(list(heads.values()), executions)
    too_large = _still_too_large(list(heads.values()))
    db.query(_DELETE, [db.array(id_ for id_, d in heads.items() if d not in too_large)])
    for delivery in too_large:
        reason = sizes.history_too_large("What it waits for has", delivery.size)
        set_aside.note(Job.DELIVERY, [delivery.subscription_id], reason)
    return len(owners)


def _cost(head: tuple[int, Delivery]) -> int:
    return head[1].cost


def _still_too_large(heads: Sequence[Delivery]) -> set[Delivery]:
    """They stay for as long as their subscription does, in case the limit is raised."""
    large = [delivery for delivery in heads if delivery.is_past_the_limit]
    ids = db.array(delivery.subscription_id for delivery in large)
    needed = {id_ for (id_,) in db.query(_IS_NEEDED, [ids])} if large else set()
    return {delivery for delivery in large if delivery.subscription_id in needed}
