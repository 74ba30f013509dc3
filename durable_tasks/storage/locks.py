"""The two locks of the engine: an execution's row, and the right to dispatch."""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from django.apps import apps
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from durable_tasks.storage import db

# The table's oid keeps two installations in different schemas of one database apart.
_DISPATCH = "1146442306, 'durable_tasks_emittedevent'::regclass::oid::int"


class Locked(NamedTuple):
    """An execution as it is now that its row is locked."""

    id: UUID
    status: str
    claim: int | None
    waiting_on: str | None
    cancellation: str | None
    cancel_reason: str


def lock_executions(ids: Collection[UUID]) -> dict[UUID, Locked]:
    """Lock these executions until the transaction ends. Always in id order, so never a cycle."""
    if not ids:
        return {}
    rows = (
        apps.get_model("durable_tasks", "Execution")
        .objects.select_for_update(no_key=True)
        .filter(RawSQL("id = ANY(%s::uuid[])", [db.array(ids)], output_field=BooleanField()))
        .order_by("id")
        .values_list(*Locked._fields)
    )
    return {row[0]: Locked(*row) for row in rows}


def try_lock_dispatch() -> bool:
    return bool(db.query(f"SELECT pg_try_advisory_xact_lock({_DISPATCH})")[0][0])


def lock_dispatch() -> None:
    db.query(f"SELECT pg_advisory_xact_lock({_DISPATCH})")
