"""Emptying the outbox. One worker does so at a time, which gives events one order."""

from collections.abc import Sequence
from itertools import takewhile

from durable_tasks.storage import audience, db, deliveries, ends, locks, outbox, requests, triggers
from durable_tasks.storage.audience import Audience, Key, Outgoing
from durable_tasks.storage.clock import NOW
from durable_tasks.storage.deliveries import Delivery
from durable_tasks.storage.rows import NewEvent

BATCH = 500
# Bounds on one transaction: the subscriptions it loads, and the matches it tries and makes.
MAX_LISTENERS = 2_000
MAX_CHECKS = 200_000
MAX_DELIVERIES = 5_000

# By a flag and never by a cursor, since ids commit out of order. An event that has begun to be
# served has its sequence number already, and so comes first.
_PENDING = f"""
SELECT id, name, payload, emitted_at, xid, coalesce(sequence, {db.NEXT_NUMBER}), dedupe_key,
    subject, served_until,
    EXISTS (SELECT FROM durable_tasks_trigger WHERE event_name = sized.name OFFSET 0)
FROM (
    SELECT *, sum(octet_length(payload)) OVER (ORDER BY sequence, id) AS bytes
    FROM (
        SELECT * FROM durable_tasks_emittedevent WHERE state = 'pending'
        ORDER BY sequence, id LIMIT %s::int
    ) head
) sized
WHERE bytes - octet_length(payload) < {audience.MAX_BATCH_BYTES}
ORDER BY sized.sequence, id
"""

_SEEN = f"""
SELECT name, dedupe_key FROM {db.given("name text, dedupe_key text")}, LATERAL (
    SELECT FROM durable_tasks_emittedevent
    WHERE state = 'dispatched' AND name = given.name AND dedupe_key = given.dedupe_key LIMIT 1
) earlier
"""

_MARK = f"""
UPDATE durable_tasks_emittedevent event
SET state = given.state, sequence = given.sequence, served_until = given.served_until,
    dispatched_at = CASE WHEN given.state <> 'pending' THEN {NOW} END
FROM {db.given("id bigint, state text, sequence bigint, served_until uuid")}
WHERE {db.by_key("event.id", "given.id")}
"""


def dispatch() -> int | None:
    """Handle the head of the outbox. Returns how many, or None if another worker is at it."""
    with db.transaction():
        if not locks.try_lock_dispatch():
            return None
        events = [Outgoing(*row) for row in db.query(_PENDING, [BATCH])]
        if not events:
            return 0
        if events[0].served_until:
            return _serve_in_pages(events[0])
        # A transaction does one kind of work, so that it can take all its locks in one order.
        if messages := [e for e in events if e.name in (outbox.CANCEL, outbox.RETRY)]:
            return _handle_requests(messages)
        return _serve(events)


def _serve(events: list[Outgoing]) -> int:
    duplicates = _duplicates(events)
    heard = [e for e in events if e.name != outbox.ENDED and e.id not in duplicates]
    shapes = audience.shapes_in_use({event.name for event in heard})
    keys = _keys(heard, shapes)
    while True:
        wanted = {key for event in events for key in keys.get(event.id, ())}
        listeners = audience.candidates(wanted, MAX_LISTENERS + 1)
        if len(listeners) <= MAX_LISTENERS:
            break
        if len(events) == 1:
            return _serve_in_pages(events[0])
        events = events[: max(len(events) // 4, 1)]
    if _gained_a_shape(shapes):
        return _serve(events)

    matched: list[Delivery] = []
    crowd = Audience(listeners)
    for count, event in enumerate(events, 1):
        matched += [found.delivery(event) for found in crowd.serve(event, keys.get(event.id, ()))]
        if crowd.checks >= MAX_CHECKS or len(matched) >= MAX_DELIVERIES:
            events = events[:count]
            break

    endings = [event for event in events if event.name == outbox.ENDED]
    deliveries.deliver(matched + ends.announced(endings))
    triggers.fire([event for event in events if event.id not in duplicates])
    outbox.delete([ending.id for ending in endings])
    db.apply(
        _MARK,
        [
            {
                "id": event.id,
                "state": "duplicate" if event.id in duplicates else "dispatched",
                "sequence": event.sequence,
            }
            for event in events
            if event.name != outbox.ENDED
        ],
    )
    return len(events)


def _serve_in_pages(event: Outgoing) -> int:
    """Serve part of a large audience. The event stays pending, so nothing can overtake it."""
    shapes = audience.shapes_in_use([event.name])
    keys = _keys([event], shapes)[event.id]
    listeners = audience.page(keys, event.served_until, MAX_LISTENERS)
    if _gained_a_shape(shapes):
        return _serve_in_pages(event)
    deliveries.deliver([found.delivery(event) for found in Audience(listeners).serve(event, keys)])
    served_until = listeners[-1].execution_id if len(listeners) >= MAX_LISTENERS else None
    if not served_until:
        triggers.fire([event])
    state = "pending" if served_until else "dispatched"
    db.apply(
        _MARK,
        [
            {
                "id": event.id,
                "state": state,
                "sequence": event.sequence,
                "served_until": served_until,
            }
        ],
    )
    return 1


def _gained_a_shape(shapes: dict[str, list[str]]) -> bool:
    """A mailbox reopened with another filter may have moved out from under the keys."""
    return any(set(now) - set(shapes[name]) for name, now in audience.shapes_in_use(shapes).items())


def _keys(events: Sequence[Outgoing], shapes: dict[str, list[str]]) -> dict[int, list[Key]]:
    return {event.id: audience.keys_of(event, shapes.get(event.name, ())) for event in events}


def _duplicates(events: Sequence[Outgoing]) -> set[int]:
    keyed = [event for event in events if event.dedupe_key is not None]
    seen = set(db.apply(_SEEN, [{"name": e.name, "dedupe_key": e.dedupe_key} for e in keyed]))
    duplicates = set()
    for event in keyed:
        if (event.name, event.dedupe_key) in seen:
            duplicates.add(event.id)
        seen.add((event.name, event.dedupe_key))
    return duplicates


def _handle_requests(messages: list[Outgoing]) -> int:
    """Carry out the cancels, or else the retries, that lead the outbox."""
    alike = list(takewhile(lambda message: message.name == messages[0].name, messages))
    requests.carry_out([NewEvent(m.name, m.payload, subject=m.subject) for m in alike])
    outbox.delete([message.id for message in alike])
    return len(alike)
