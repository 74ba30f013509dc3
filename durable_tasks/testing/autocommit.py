"""Makes a step inside a test's transaction behave as it does on a worker, where there is none."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import psycopg
from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

# The connections on which an atomic step is under way.
_committing: list[BaseDatabaseWrapper] = []


def is_aborted(connection: BaseDatabaseWrapper) -> bool:
    raw = connection.connection
    return connection.needs_rollback or (
        isinstance(raw, psycopg.Connection)
        and raw.pgconn.transaction_status == TransactionStatus.INERROR
    )


@contextmanager
def imitate(connections: Sequence[BaseDatabaseWrapper]) -> Iterator[None]:
    """For a plain step: its writes stay even if it raises, and its `on_commit` callbacks run."""
    with ExitStack() as stack:
        for connection in connections:
            if connection.in_atomic_block and connection not in _committing:
                stack.enter_context(_running_callbacks(connection))
                stack.enter_context(_savepoint(connection))
        yield


@contextmanager
def committing(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """For an atomic step, whose callbacks run only once its record is in."""
    with _running_callbacks(connection):
        _committing.append(connection)
        try:
            yield
        finally:
            _committing.remove(connection)


@contextmanager
def _savepoint(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Rolled back only after a database error, which would otherwise end the whole test."""
    block = transaction.atomic(connection.alias)
    # As with a TestCase's own blocks, atomic(durable=True) may be opened inside it.
    block._from_testcase = True  # type: ignore[attr-defined]
    block.__enter__()
    try:
        yield
    finally:
        connection.needs_rollback = is_aborted(connection)
        block.__exit__(None, None, None)


@contextmanager
def _running_callbacks(connection: BaseDatabaseWrapper) -> Iterator[None]:
    start = len(connection.run_on_commit)
    try:
        yield
    finally:
        # Taken off the list, so that captureOnCommitCallbacks() does not run them a second time.
        while len(connection.run_on_commit) > start:
            _, callback, robust = connection.run_on_commit.pop(start)
            try:
                callback()
            except Exception:
                if not robust:
                    del connection.run_on_commit[start:]
                    raise
