"""Storing events under the subscriptions that they matched, and waking who waits for them."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from durable_tasks.states import Status
from durable_tasks.storage import db, hints, locks, mailboxes
from durable_tasks.storage.clock import NOW
from durable_tasks.storage.rows import ADDRESS

logger = logging.getLogger("durable_tasks")


class Delivery(NamedTuple):
    subscription_id: int
    execution_id: UUID
    sequence: int | None
    # A logged event, which the database copies; or else the time and payload of an end.
    event_id: int | None = None
    ended_at: datetime | None = None
    payload: str | None = None


class _Receiver(NamedTuple):
    id: int
    execution_id: UUID
    key: str
    race_step_key: str | None
    is_mailbox: bool
    received: int
    taken: int


_RECEIVERS = f"""
SELECT {", ".join(_Receiver._fields)} FROM durable_tasks_subscription WHERE id = ANY(%s::bigint[])
"""

_DELIVERY = """
subscription_id bigint, ordinal int, sequence bigint, event_id bigint, ended_at timestamptz,
payload text
"""

_STORE = f"""
INSERT INTO durable_tasks_step (
    {ADDRESS}, ordinal, kind, status, result, event_id, event_name, event_sequence, emitted_at,
    created_at, finished_at
)
SELECT {ADDRESS}, ordinal, 'event', 'succeeded', coalesce(given.payload, event.payload), event_id,
    event.name, given.sequence, coalesce(ended_at, event.emitted_at), {NOW}, {NOW}
FROM {db.given(_DELIVERY)}
JOIN {db.lookup("durable_tasks_subscription", "sub", "sub.id = subscription_id")} ON true
LEFT JOIN {db.lookup("durable_tasks_emittedevent", "event", "event.id = event_id")} ON true
"""

# A wait for many is woken only by the last arrival that it needs.
_WAKE = f"""
UPDATE durable_tasks_execution execution
SET awaited = greatest(awaited - arrivals, 0),
    status = CASE WHEN awaited <= arrivals THEN 'pending' ELSE status END,
    ready_at = CASE WHEN awaited <= arrivals THEN {NOW} END,
    wake_at = CASE WHEN awaited > arrivals THEN wake_at END,
    waiting_on = CASE WHEN awaited > arrivals THEN waiting_on END
FROM {db.given("id uuid, arrivals int")} WHERE {db.by_key("execution.id", "given.id")}
"""

_ENOUGH = 2**30


def deliver(deliveries: Sequence[Delivery], looked_back: Collection[tuple[int, UUID]] = ()) -> None:
    """Hand over events in this order. Dispatch never picks a winner; it only wakes.

    `looked_back` names the subscriptions, with their executions, whose look-back ends here.
    """
    touched = {(d.subscription_id, d.execution_id) for d in deliveries}.union(looked_back)
    if not touched:
        return
    executions = locks.lock_executions({execution_id for _, execution_id in touched})
    # Read after the lock: a race may have tagged or removed a subscription since we matched it.
    receivers = _read_receivers([subscription_id for subscription_id, _ in touched])

    caught_up = [id_ for id_, _ in looked_back]
    if caught_up:
        db.query(
            "UPDATE durable_tasks_subscription SET state = 'live' WHERE id = ANY(%s::bigint[])",
            [db.array(caught_up)],
        )
    served, filled = _store(deliveries, receivers)
    # Filling a mailbox ends its look-back too, and a wait behind a look-back has set no timer.
    unblocked = dict.fromkeys([*caught_up, *filled], _ENOUGH)

    arrivals: Counter[UUID] = Counter()
    for id_, worth in (dict.fromkeys(served, 1) | unblocked).items():
        if receiver := receivers.get(id_):
            execution = executions[receiver.execution_id]
            waits_here = execution.waiting_on in {receiver.key, receiver.race_step_key} - {None}
            if execution.status == Status.WAITING and waits_here:
                arrivals[execution.id] = min(arrivals[execution.id] + worth, _ENOUGH)
    if arrivals:
        db.apply(_WAKE, [{"id": id_, "arrivals": count} for id_, count in arrivals.items()])
        hints.after_commit(hints.Hint.READY)


def _read_receivers(ids: Collection[int]) -> dict[int, _Receiver]:
    return {row[0]: _Receiver(*row) for row in db.query(_RECEIVERS, [db.array(ids)])}


def _store(
    deliveries: Sequence[Delivery], receivers: dict[int, _Receiver]
) -> tuple[Collection[int], Collection[int]]:
    """Write the events, and remove the subscriptions that wanted only one.

    Returns the subscriptions that received any, and the mailboxes that became full.
    """
    counts: Counter[int] = Counter()
    rows: list[dict[str, Any]] = []
    full_at: dict[int, int | None] = {}
    for delivery in deliveries:
        receiver = receivers.get(delivery.subscription_id)
        if (
            not receiver
            or receiver.id in full_at
            or (receiver.id in counts and not receiver.is_mailbox)
        ):
            continue
        counts[receiver.id] += 1
        ordinal = receiver.received + counts[receiver.id]
        row = delivery._asdict()
        # The database knows it by the subscription, and a UUID is slow to send.
        del row["execution_id"]
        rows.append(row | {"ordinal": ordinal})
        if receiver.is_mailbox and ordinal - receiver.taken >= mailboxes.MAX_BACKLOG:
            full_at[receiver.id] = delivery.sequence
            logger.warning(
                "The mailbox %r of execution %s is full, with %d unread events. Later ones wait "
                "in the event log until it has been emptied.",
                receiver.key,
                receiver.execution_id,
                ordinal - receiver.taken,
            )
    db.apply(_STORE, rows)
    served = [receivers[id_] for id_ in counts]
    mailboxes.count_received(
        [
            {"id": r.id, "received": r.received + counts[r.id], "full_at": full_at.get(r.id)}
            for r in served
            if r.is_mailbox
        ]
    )
    if done := [receiver.id for receiver in served if not receiver.is_mailbox]:
        db.query(
            "DELETE FROM durable_tasks_subscription WHERE id = ANY(%s::bigint[])", [db.array(done)]
        )
    return counts, full_at
