"""The engine's locks. They are taken in this order: dispatch, executions, gates."""

from collections.abc import Collection
from copy import copy
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from django.apps import apps
from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from durable_tasks.storage import db

# The table's oid keeps two installations in different schemas of one database apart.
_DISPATCH, _GATES, _DECLARATIONS, _LOG = (
    f"{1146442306 + number}, 'durable_tasks_emittedevent'::regclass::oid::int"
    for number in range(4)
)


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
    rows = db.query(_compiled_lock(), [db.array(ids)]) if db.has_link() else _lock(db.array(ids))
    return {row[0]: Locked(*row) for row in rows}


def _lock(ids: str) -> "QuerySet[Any, Any]":
    executions: QuerySet[Any] = apps.get_model("durable_tasks", "Execution").objects.all()
    return (
        executions.select_for_update(no_key=True)
        .filter(RawSQL("id = ANY(%s::uuid[])", [ids], output_field=BooleanField()))
        .order_by("id")
        .values_list(*Locked._fields)
    )


@cache
def _compiled_lock() -> str:
    """The same query, built once: building it costs more than a whole small batch."""
    # Django compiles it only inside a transaction of its own, and a link's are not.
    wrapper = copy(db.connection())
    wrapper.autocommit = False
    return str(_lock("").query.get_compiler(connection=wrapper).as_sql()[0])


def try_lock_dispatch() -> bool:
    return bool(db.query(f"SELECT pg_try_advisory_xact_lock({_DISPATCH})")[0][0])


def lock_dispatch() -> None:
    db.query(f"SELECT pg_advisory_xact_lock({_DISPATCH})")


def lock_gates() -> None:
    """For counting and changing who is inside a limit or a rate. Its holder waits for nothing."""
    db.query(f"SELECT pg_advisory_xact_lock({_GATES})")


def lock_log() -> None:
    """For removing dispatched events. A look-back only tries for it, so dispatch never waits."""
    db.query(f"SELECT pg_advisory_xact_lock({_LOG})")


def try_lock_log() -> bool:
    return bool(db.query(f"SELECT pg_try_advisory_xact_lock({_LOG})")[0][0])


def lock_declarations() -> None:
    db.query(f"SELECT pg_advisory_xact_lock({_DECLARATIONS})")
