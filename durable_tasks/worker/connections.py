"""Looking after the database connections of a worker's threads."""

import os
import select
import socket
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq import TransactionStatus

_thread = threading.local()


def cut(wrapper: BaseDatabaseWrapper, how: int = socket.SHUT_RDWR) -> None:
    """Break another thread's connection, so that a call which hangs on it fails."""
    raw = wrapper.connection
    with suppress(OSError, psycopg.Error):
        if isinstance(raw, psycopg.Connection):
            with socket.socket(fileno=os.dup(raw.fileno())) as duplicate:
                duplicate.shutdown(how)


def interrupt(wrapper: BaseDatabaseWrapper) -> None:
    """End another thread's transaction, even in the middle of a statement."""
    raw = wrapper.connection
    if not isinstance(raw, psycopg.Connection):
        return
    # A pooler passes a cancel on only while its client is connected. The second is for a
    # statement that was sent in between: a busy server does not notice a closed socket.
    for how in (socket.SHUT_WR, socket.SHUT_RDWR):
        # Even if it looks idle: libpq sends a statement before it notes that it is busy.
        with suppress(psycopg.Error):
            raw.cancel_safe(timeout=2)
        cut(wrapper, how)


def discard(wrapper: BaseDatabaseWrapper) -> None:
    """Close this thread's connection, whatever state it was left in."""
    wrapper.in_atomic_block = wrapper.needs_rollback = False
    wrapper.atomic_blocks.clear()
    wrapper.savepoint_ids.clear()
    with suppress(Exception):
        wrapper.close()


def left_in_transaction(wrapper: BaseDatabaseWrapper) -> bool:
    raw = wrapper.connection
    if isinstance(raw, psycopg.Connection):
        busy = (TransactionStatus.INTRANS, TransactionStatus.INERROR)
        return wrapper.in_atomic_block or raw.pgconn.transaction_status in busy
    return wrapper.in_atomic_block


def is_broken(wrapper: BaseDatabaseWrapper) -> bool:
    """Whether an open connection is dead. No round trip, unless there is reason to doubt it."""
    raw = wrapper.connection
    if raw is None:
        return False
    doubtful = wrapper.errors_occurred
    if isinstance(raw, psycopg.Connection):
        if raw.closed:
            return True
        # A server says nothing on an idle connection, except goodbye.
        poll = select.poll()
        poll.register(raw.fileno(), select.POLLIN)
        doubtful = doubtful or bool(poll.poll(0))
    wrapper.errors_occurred = False
    return doubtful and not wrapper.is_usable()


def close_with_their_threads() -> None:
    """From now on, close each connection when the thread that opened it ends.

    Django leaves that to a full garbage collection, by which time the threads that steps start,
    as with `asyncio.to_thread`, can have used up the server's connections.
    """
    connection_created.connect(_note_opened)


class _Opened:
    """One thread's connections. Python drops a thread's locals on that thread, as it ends."""

    def __init__(self) -> None:
        self._owner = os.getpid(), threading.get_ident()
        self.wrappers: WeakSet[BaseDatabaseWrapper] = WeakSet()

    def __del__(self) -> None:
        # It drops them in a forked child too, where a goodbye would end the parent's session.
        if self._owner == (os.getpid(), threading.get_ident()):
            for wrapper in self.wrappers:
                if wrapper.connection is not None and wrapper.settings_dict["OPTIONS"].get("pool"):
                    # Or its next borrower would get this thread's session.
                    wrapper.connection.close()
                discard(wrapper)


def _note_opened(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.allow_thread_sharing or threading.current_thread() is threading.main_thread():
        return
    if not hasattr(_thread, "opened"):
        _thread.opened = _Opened()
    _thread.opened.wrappers.add(connection)
