"""The connection, statements and transactions that the rest of `storage` is written with."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DjangoError
from django.db import InterfaceError, OperationalError, ProgrammingError, connections
from django.db import transaction as django_transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader

from durable_tasks import conf
from durable_tasks.storage import clock

Params = Sequence[Any] | Mapping[str, Any] | None

LIVE = "('pending', 'running', 'waiting')"
XID = "pg_current_xact_id()::text::bigint"
# Marks and sequence numbers are drawn from the events' ids, so all three can be compared.
NEXT_NUMBER = "nextval(pg_get_serial_sequence('durable_tasks_emittedevent', 'id'))"


# Connection, transaction state (read-only, timed out), deadlock, resources, locks, shutdown, I/O.
_TRANSIENT_CLASSES = ("08", "25", "40", "53", "55", "57", "58")


class _Thread(threading.local):
    worker_id: UUID | None = None


_thread = _Thread()


class _UTCLoader(Loader):
    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(bytes(data).decode()).astimezone(UTC)


def connection() -> BaseDatabaseWrapper:
    """This thread's connection to the `DATABASE` alias."""
    wrapper = connections[conf.get().database]
    if wrapper.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"durable_tasks needs PostgreSQL, but the database {wrapper.alias!r} is "
            f"{wrapper.display_name}. Point DURABLE_TASKS['DATABASE'] at a PostgreSQL alias."
        )
    return wrapper


def query(sql: str, params: Params = None) -> list[Any]:
    """Run one statement and return its rows, if it has any. Times come back in UTC."""
    wrapper = connection()
    with wrapper.cursor() as cursor:
        if wrapper.timezone is not UTC:
            cursor.cursor.adapters.register_loader("timestamptz", _UTCLoader)
        try:
            cursor.execute(clock.shifted(sql), params)
        except ProgrammingError as error:
            if isinstance(error.__cause__, errors.UndefinedTable | errors.UndefinedColumn):
                raise ImproperlyConfigured(
                    f"The migrations of durable_tasks are not applied to the database "
                    f"{wrapper.alias!r}. Run: manage.py migrate --database {wrapper.alias}"
                ) from error
            raise
        return list(cursor.fetchall()) if cursor.cursor.rownumber is not None else []


def given(columns: str) -> str:
    """A FROM item named `given` that reads the rows packed by `pack`."""
    return f"json_to_recordset(%s::json) AS given({columns})"


pack = json.JSONEncoder(default=str, separators=(",", ":"), check_circular=False).encode


def apply(sql: str, rows: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Run a statement that reads from `given`, unless there is nothing to give it."""
    return query(sql, [pack(rows)]) if rows else []


def array(values: Iterable[UUID | int]) -> str:
    """An array literal, which is far cheaper than having the driver adapt each item."""
    return "{" + ",".join(map(str, values)) + "}"


def in_transaction() -> bool:
    wrapper = connection()
    return wrapper.in_atomic_block or not wrapper.get_autocommit()


def is_transient(error: BaseException) -> bool:
    """Whether the database, rather than the statement, is at fault, so that a repeat may work."""
    cause = error.__cause__ if isinstance(error, DjangoError) else error
    if isinstance(cause, errors.Error) and cause.sqlstate:
        return cause.sqlstate[:2] in _TRANSIENT_CLASSES
    lost = OperationalError | InterfaceError | errors.OperationalError | errors.InterfaceError
    return isinstance(error, lost | ImproperlyConfigured)


def is_disconnect(error: BaseException) -> bool:
    """Whether the connection was lost or refused."""
    cause = error.__cause__
    if isinstance(cause, errors.Error) and cause.sqlstate:
        return cause.sqlstate.startswith(("08", "57P", "25P03"))
    return isinstance(cause, errors.OperationalError) or isinstance(error, InterfaceError)


def is_standby() -> bool:
    """Whether this thread is connected to a server that takes no writes at all."""
    return bool(query("SELECT current_setting('transaction_read_only')::bool")[0][0])


def limit_statements(milliseconds: int) -> None:
    query(f"SET LOCAL statement_timeout = {milliseconds}")


def act_for(worker_id: UUID | None) -> None:
    """Label this thread's transactions, so that a reaper can find and end them."""
    _thread.worker_id = worker_id


def application_name(worker_id: UUID) -> str:
    return f"durable_tasks {worker_id}"


def _label() -> str:
    worker_id = _thread.worker_id
    return f"SET LOCAL application_name = '{application_name(worker_id)}';" if worker_id else ""


def patience_ms() -> int:
    """How long the server puts up with an engine transaction whose client says nothing."""
    return int(max(conf.get().lease.total_seconds(), 5) * 1000)


@contextmanager
def transaction() -> Iterator[None]:
    """An engine transaction, or a savepoint inside the one that is already open."""
    outermost = not in_transaction()
    with django_transaction.atomic(using=conf.get().database):
        if outermost:
            # The locking protocol needs a fresh snapshot per statement, and statistics that
            # date from an empty table must not talk the planner out of the indexes.
            query(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
                "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off;"
                "SET LOCAL enable_mergejoin = off; SET LOCAL enable_bitmapscan = off;"
                "SET LOCAL jit = off; SET LOCAL statement_timeout = 0;"
                f"SET LOCAL idle_in_transaction_session_timeout = {patience_ms()};{_label()}"
            )
        yield


@contextmanager
def user_transaction() -> Iterator[None]:
    """A transaction that runs the user's code, and so keeps the user's settings."""
    with django_transaction.atomic(using=conf.get().database):
        if label := _label():
            query(label)
        yield


def roll_back() -> None:
    """Have the innermost open block roll back when it is left."""
    django_transaction.set_rollback(True, using=conf.get().database)
