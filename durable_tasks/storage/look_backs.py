"""Bringing new subscriptions up to date with what happened before them.

This runs under the dispatch lock, and dispatch passes over a subscription until it is done.
Done at subscription instead, it would miss an event that was dispatched at the same moment.
"""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from durable_tasks.storage import audience, db, deliveries, dispatch, ends, locks
from durable_tasks.storage.audience import Audience, Listener, Outgoing
from durable_tasks.storage.deliveries import Delivery

BATCH = 500
PAGE = 1_000

# An event that is half served is neither in the log nor still to come for everyone.
_DUE = """
state = 'looking_back' AND NOT EXISTS (
    SELECT FROM durable_tasks_emittedevent WHERE state = 'pending' AND sequence IS NOT NULL
)
"""

ANY_DUE = f"EXISTS (SELECT FROM durable_tasks_subscription WHERE {_DUE})"

_FILTERS = f"""
SELECT {audience.LISTENER} FROM durable_tasks_subscription sub
WHERE {_DUE} AND target IS NULL ORDER BY id LIMIT {BATCH}
"""

_WATCHERS = f"{ends.WATCHER} WHERE {_DUE} AND target IS NOT NULL ORDER BY id LIMIT {BATCH}"

_FIRST_SINCE = """
SELECT min(sequence + 0) - 1 FROM durable_tasks_emittedevent
WHERE state = 'dispatched' AND dispatched_at IS NOT NULL
    AND name = %s::text AND emitted_at >= %s::timestamptz
"""

_LOG = f"""
SELECT id, name, payload, emitted_at, xid, sequence, loaded FROM (
    SELECT *, sum(octet_length(payload)) OVER (ORDER BY sequence) AS bytes,
        count(*) OVER () AS loaded
    FROM (
        SELECT * FROM durable_tasks_emittedevent
        WHERE state = 'dispatched' AND name = %s::text AND sequence > %s::bigint
        ORDER BY sequence LIMIT %s::int
    ) head
) sized
WHERE bytes - octet_length(payload) < {audience.MAX_BATCH_BYTES}
ORDER BY sequence
"""

_ADVANCE = f"""
UPDATE durable_tasks_subscription sub SET read_until = given.read_until
FROM {db.given("id bigint, read_until bigint")} WHERE {db.by_key("sub.id", "given.id")}
"""


def look_back() -> int | None:
    """Advance some look-backs. Returns how many, or None if others hold the locks for it."""
    with db.transaction():
        if not locks.try_lock_dispatch():
            return None
        watchers = [ends.Watcher(*row) for row in db.query(_WATCHERS)]
        if watchers:
            ends.look_up(watchers)
    with db.transaction():
        if not locks.try_lock_dispatch():
            return None
        rows = db.query(_FILTERS)
        # An event that was pruned between matching and copying would arrive empty.
        if rows and not locks.try_lock_log():
            return len(watchers) or None
        _read_logs([Listener(*row) for row in rows])
    return len(watchers) + len(rows)


def _read_logs(readers: Sequence[Listener]) -> None:
    by_name = defaultdict(list)
    for listener in readers:
        by_name[listener.event_name].append(listener)

    matched: list[Delivery] = []
    finished: list[tuple[int, UUID]] = []
    advanced: list[dict[str, int]] = []
    for name, listeners in by_name.items():
        listeners = _with_starting_points(name, listeners)
        found, read_until = _read_page(name, listeners)
        matched += found
        served = {delivery.subscription_id for delivery in found}
        for listener in listeners:
            if read_until is None or (listener.id in served and not listener.is_mailbox):
                finished.append((listener.id, listener.execution_id))
            else:
                position = max(listener.read_until or 0, read_until)
                advanced.append({"id": listener.id, "read_until": position})
    locks.lock_executions({listener.execution_id for listener in readers})
    db.apply(_ADVANCE, advanced)
    deliveries.deliver(matched, finished)


def _with_starting_points(name: str, listeners: Sequence[Listener]) -> list[Listener]:
    """A new reader starts before its `since`, and no later than its own making."""
    sinces = [each.since for each in listeners if each.since and each.read_until is None]
    first = db.query(_FIRST_SINCE, [name, min(sinces)])[0][0] if sinces else None
    return [
        each._replace(read_until=each.mark if first is None else min(each.mark, first))
        if each.read_until is None
        else each
        for each in listeners
    ]


def _read_page(name: str, listeners: Sequence[Listener]) -> tuple[list[Delivery], int | None]:
    """One pass over the log for all its readers. Also says how far it got, unless to the end."""
    rows = db.query(_LOG, [name, min(each.read_until or 0 for each in listeners), PAGE])
    shapes = {listener.shape for listener in listeners}
    crowd = Audience(listeners)
    found: list[Delivery] = []
    for row in rows:
        event = Outgoing(*row[:-1])
        served = crowd.serve(event, audience.keys_of(event, shapes))
        found += [x.delivery(event) for x in served]
        if crowd.checks >= dispatch.MAX_CHECKS or len(found) >= dispatch.MAX_DELIVERIES:
            return found, event.sequence
    more = rows and (len(rows) == PAGE or len(rows) < rows[-1][-1])
    return found, event.sequence if more else None
