"""Storing messages. A sender only inserts, so its open transaction holds nobody up."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from durable_tasks import conf
from durable_tasks.exceptions import ExecutionEnded, TooManyMessages
from durable_tasks.protocol.messages import NewMessage
from durable_tasks.protocol.sizes import utf8_length
from durable_tasks.states import Status
from durable_tasks.storage.executions import starts
from durable_tasks.storage.postgres import db
from durable_tasks.storage.postgres.clock import NOW

# For one execution. A wait may have to read past all of them.
MAX_UNREAD = 10_000

_BACKLOGS = f"""
SELECT wanted, (SELECT status FROM durable_tasks_execution WHERE id = wanted), count, size
FROM unnest(%s::uuid[]) wanted, LATERAL (
    SELECT count(*), coalesce(sum(octet_length(payload)), 0)::bigint AS size
    FROM durable_tasks_message WHERE {db.by_key("execution_id", "wanted")} AND read_at IS NULL
) unread
"""

_GIVEN = """
execution_id uuid, name text, payload text, dedupe_id uuid, key_id uuid, start text, started_it bool
"""

_INSERT = f"""
INSERT INTO durable_tasks_message
    (execution_id, name, payload, dedupe_id, key_id, start, started_it, sent_at, xid)
SELECT *, {NOW}, {db.XID} FROM {db.given(_GIVEN)} ON CONFLICT DO NOTHING
"""

_FIRST = "SELECT id, execution_id FROM durable_tasks_message WHERE dedupe_id = %s::uuid"

Refusal = ExecutionEnded | TooManyMessages


class Sent(NamedTuple):
    message_id: int
    execution_id: UUID


def send(message: NewMessage) -> Sent:
    """Store it, unless one with its dedupe key is there. Raises a `Refusal`."""
    while True:
        for first in db.query(_FIRST, [message.dedupe_id]) if message.event.dedupe_key else ():
            return Sent(*first)
        if sent := _start_and_insert(message) if message.start else _insert_one(message):
            return sent


def _start_and_insert(message: NewMessage) -> Sent | None:
    assert message.start
    with db.user_transaction():
        holder = starts.insert_unless_duplicate(*message.start, while_live=True)
        if not (sent := _insert_one(message._replace(execution_id=holder))):
            db.roll_back()
        return sent


def _insert_one(message: NewMessage) -> Sent | None:
    """None if another sender has just taken its dedupe key."""
    if refusal := refusals([message])[0]:
        raise refusal
    rows = db.apply(f"{_INSERT} RETURNING id, execution_id", [_row(message)])
    return Sent(*rows[0]) if rows else None


def refusals(messages: Sequence[NewMessage]) -> list[Refusal | None]:
    """For each, why it cannot be sent after those before it."""
    ids = db.array({message.execution_id for message in messages})
    backlogs = {row[0]: row[1:] for row in db.query(_BACKLOGS, [ids])}
    most_bytes = conf.get().max_history_bytes
    found: list[Refusal | None] = []
    for message in messages:
        id_ = message.execution_id
        status, count, size = backlogs[id_]
        size += utf8_length(message.event.payload)
        # One of send-or-start is handed on if its execution has just ended.
        if status in (None, Status.SUCCEEDED, Status.CANCELLED) and not message.start:
            found.append(ExecutionEnded(id_, status))
        elif count >= MAX_UNREAD:
            found.append(TooManyMessages(id_, f"{MAX_UNREAD:,} messages"))
        elif size > most_bytes:
            found.append(TooManyMessages(id_, f"MAX_HISTORY_BYTES={most_bytes:,}"))
        else:
            found.append(None)
            backlogs[id_] = status, count + 1, size
    return found


def insert(messages: Sequence[NewMessage]) -> None:
    db.apply(_INSERT, [_row(message) for message in messages])


def _row(message: NewMessage) -> dict[str, Any]:
    start = message.start
    return {
        "execution_id": message.execution_id,
        "name": message.event.name,
        "payload": message.event.payload,
        "dedupe_id": message.dedupe_id,
        "key_id": start and start.key_id,
        "start": start and start.dump(),
        "started_it": message.started_it,
    }
