"""The admin's used confirmations, and what came of each."""

from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from durable_tasks.storage.postgres import db
from durable_tasks.storage.postgres.clock import NOW

VALID_FOR = timedelta(days=1)

_USE = f"""
INSERT INTO durable_tasks_confirmation (id, used_at, inputs) VALUES (%s::uuid, {NOW}, %s::text)
ON CONFLICT DO NOTHING RETURNING 1
"""

_FORGET = f"""
DELETE FROM durable_tasks_confirmation WHERE id = ANY(ARRAY(
    SELECT id FROM durable_tasks_confirmation WHERE used_at < {NOW} - %s::interval
    FOR UPDATE SKIP LOCKED
))
"""

_READ = f"""
SELECT {NOW} - used_at, inputs, report FROM durable_tasks_confirmation WHERE id = %s::uuid
"""

_REPORT = "UPDATE durable_tasks_confirmation SET report = %s::text WHERE id = %s::uuid"


class Use(NamedTuple):
    age: timedelta
    inputs: str
    report: str | None


def use(confirmation_id: UUID, inputs: str) -> bool:
    """True for the one caller that may act."""
    with db.transaction():
        # Long after they have expired, so that none is forgotten while it could still be used.
        db.query(_FORGET, [2 * VALID_FOR])
        return bool(db.query(_USE, [confirmation_id, inputs]))


def read(confirmation_id: UUID) -> Use | None:
    rows = db.query(_READ, [confirmation_id])
    return Use(*rows[0]) if rows else None


def report(confirmation_id: UUID, text: str) -> None:
    db.query(_REPORT, [text, confirmation_id])
