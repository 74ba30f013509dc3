"""Giving messages their places in line, in the order of their commits.

A sender does that right after its commit: under the execution's lock or, failing that, by a ticket.
"""

from collections.abc import Collection
from uuid import UUID

from durable_tasks.storage.postgres import db

# The new `position` of a row named `message`. Those that get theirs together go by their ids.
PLACE = f"""coalesce(
    message.position,
    (SELECT position FROM durable_tasks_ticket WHERE {db.by_key("message_id", "message.id")}),
    (SELECT {db.NEXT_NUMBER})
)"""

_LINE_UP = f"""
UPDATE durable_tasks_message message SET position = {PLACE}
WHERE execution_id = ANY(%s::uuid[]) AND pending AND position IS NULL
"""

# For all that its transaction has sent there: a broken connection may have cost an earlier one its
# own ticket.
_DRAW = f"""
INSERT INTO durable_tasks_ticket (message_id, position)
SELECT sent.id, (SELECT {db.NEXT_NUMBER})
FROM durable_tasks_message own,
    {db.lookup("durable_tasks_message", "sent", "execution_id = own.execution_id AND pending")}
WHERE own.id = %(id)s::bigint AND own.position IS NULL
    AND sent.xid = own.xid AND sent.position IS NULL
    AND NOT EXISTS (SELECT FROM durable_tasks_ticket WHERE message_id = %(id)s::bigint)
ON CONFLICT DO NOTHING
"""

_DROP_SPENT = f"""
DELETE FROM durable_tasks_ticket WHERE message_id = ANY(ARRAY(
    SELECT message_id FROM durable_tasks_ticket WHERE NOT EXISTS (
        SELECT FROM durable_tasks_message
        WHERE {db.by_key("id", "message_id")} AND position IS NULL OFFSET 0
    ) LIMIT 1000 FOR UPDATE SKIP LOCKED
))
"""


def line_up(execution_ids: Collection[UUID]) -> None:
    """Place those that have committed since the last time. The caller holds these locks."""
    db.query(_LINE_UP, [db.array(execution_ids)])


def draw_ticket(message_id: int) -> None:
    """For its sender, which needs no lock for this."""
    db.query(_DRAW, {"id": message_id})


def drop_spent_tickets() -> None:
    db.query(_DROP_SPENT)
