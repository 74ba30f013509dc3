"""Statements that the server parses and plans once per connection, where no pooler forbids it."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary
from zlib import crc32

import psycopg
from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import errors
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from durable_tasks import conf

# A connection that lives for one request never gets back what preparing costs.
_PREPARE_AFTER = 5


class Statement(NamedTuple):
    name: str
    prepare: str
    # With the same placeholders as the text that it stands for.
    execute: str


@lru_cache(maxsize=512)
def statement(sql: str) -> Statement:
    placeholders: list[str] = []

    def number(match: re.Match[str]) -> str:
        if match[0] == "%s" or match[0] not in placeholders:
            placeholders.append(match[0])
            return f"${len(placeholders)}"
        return f"${placeholders.index(match[0]) + 1}"

    body = re.sub(r"%(\(\w+\))?s", number, sql)
    name = f"durable_tasks_{crc32(sql.encode()):08x}_{len(sql)}"
    arguments = f"({', '.join(placeholders)})" if placeholders else ""
    return Statement(name, f"PREPARE {name} AS {body}", f"EXECUTE {name}{arguments}")


def checked(result: PGresult) -> PGresult:
    if result.status in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
        return result
    error = errors.error_from_result(result)
    # What libpq reports by itself, such as a lost connection, has no code.
    raise error if error.sqlstate else errors.OperationalError(str(error))


def is_direct(raw: psycopg.Connection[Any], server_pid: int) -> bool:
    """Whether the session is this connection's alone. A pooler gives out a made-up process id."""
    return conf.get().listen and raw.info.backend_pid == server_pid


@dataclass
class _Session:
    uses: int = 0
    direct: bool | None = None
    prepared: set[str] = field(default_factory=set)


_sessions: "WeakKeyDictionary[psycopg.Connection[Any], _Session]" = WeakKeyDictionary()


def try_query(wrapper: BaseDatabaseWrapper, sql: str, params: Sequence[Any]) -> list[Any] | None:
    """Run a statement prepared on a caller's connection, or return None to have it run as usual.

    Only outside a transaction: the project may reset the session at any time, and only there
    does a statement that has vanished do no harm.
    """
    raw = wrapper.connection
    observed = wrapper.queries_logged or wrapper.execute_wrappers
    if raw is None or wrapper.in_atomic_block or not wrapper.autocommit or observed:
        return None
    if raw.pgconn.transaction_status != TransactionStatus.IDLE:
        return None
    session = _sessions.get(raw) or _sessions.setdefault(raw, _Session())
    session.uses += 1
    # This path waits inside libpq, which would stop every other green thread.
    if session.uses <= _PREPARE_AFTER or session.direct is False or _green_threads():
        return None
    wrapper.validate_thread_sharing()
    wrapper.close_if_health_check_failed()
    if wrapper.connection is not raw:
        return None
    try:
        with wrapper.wrap_database_errors:
            if session.direct is None:
                ((server_pid,),) = raw.execute("SELECT pg_backend_pid()")
                session.direct = is_direct(raw, server_pid)
                return None
            if sql not in session.prepared:
                raw.execute(statement(sql).prepare)
                session.prepared.add(sql)
            values = [None if value is None else str(value).encode() for value in params]
            result = checked(raw.pgconn.exec_prepared(statement(sql).name.encode(), values))
            if not result.ntuples:
                return []
            loader = Transformer(raw)
            loader.set_pgresult(result)
            return loader.load_rows(0, result.ntuples, tuple)
    except Error as error:
        if isinstance(error.__cause__, errors.InvalidSqlStatementName):
            session.prepared.clear()
        elif isinstance(error.__cause__, errors.ProgrammingError):
            session.direct = False
        else:
            raise
        return None


def _green_threads() -> bool:
    return "gevent.monkey" in sys.modules or "eventlet" in sys.modules
