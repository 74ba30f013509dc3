"""Makes a connection inside a test's transaction behave as a worker's, which is inside none.

Django is told that the connection is in autocommit mode, and each transaction that it then
begins, be it a single statement, is a savepoint underneath. So `on_commit`, `durable=True`,
`select_for_update` and a caught `IntegrityError` follow Django's own rules.

It stands in for the connection's public `commit`, `rollback`, `set_autocommit` and `close`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

_SAVEPOINT = "durable_tasks_kit"
_SET_LOCAL = re.compile(r"(?:^|;)\s*SET\s+LOCAL\s+([\w.]+)\s*(?:=|TO\b)", re.IGNORECASE)

_IMMEDIATE_CONSTRAINTS = """
SELECT string_agg(connamespace::regnamespace || '.' || quote_ident(conname), ',')
FROM pg_constraint
WHERE condeferrable AND NOT condeferred AND has_schema_privilege(connamespace, 'USAGE')
"""


def is_aborted(connection: BaseDatabaseWrapper) -> bool:
    raw = connection.connection
    return connection.needs_rollback or (
        isinstance(raw, psycopg.Connection)
        and raw.pgconn.transaction_status == TransactionStatus.INERROR
    )


class Autocommit:
    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection
        # In one of its own statements, which must not be interrupted.
        self.busy = False
        self._postgresql = connection.vendor == "postgresql"
        self._begun = False
        self._paused = False
        # Undoes each SET LOCAL, which would otherwise last until the end of the test.
        self._restores: dict[str, str] = {}
        self._other_state = _outside_any_transaction()

    @contextmanager
    def applied(self) -> Iterator[None]:
        hooks = {
            "commit": self._commit,
            "rollback": self._rollback,
            "set_autocommit": self._set_autocommit,
            # Closing would end the test's transaction.
            "close": _nothing,
        }
        attributes = vars(self.connection)
        shadowed = {name: attributes[name] for name in hooks if name in attributes}
        attributes.update(hooks)
        self._swap_state()
        try:
            with self.connection.execute_wrapper(self._execute):
                yield
        finally:
            self._swap_state()
            for name in hooks:
                del attributes[name]
            attributes.update(shadowed)
            self._undo()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Show the test's transaction as it is. Not for use while `in_transaction`."""
        self._swap_state()
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self._swap_state()

    @property
    def in_transaction(self) -> bool:
        return not self.connection.autocommit

    def reset(self) -> None:
        """Roll back what was left open."""
        self._undo()
        vars(self.connection).update(_outside_any_transaction())

    def _swap_state(self) -> None:
        current = {name: getattr(self.connection, name) for name in self._other_state}
        vars(self.connection).update(self._other_state)
        self._other_state = current

    def _commit(self) -> None:
        self._check_caller()
        self._keep()
        self.connection.errors_occurred = False
        self.connection.run_commit_hooks_on_set_autocommit_on = True

    def _rollback(self) -> None:
        self._check_caller()
        self._undo()
        self.connection.errors_occurred = self.connection.needs_rollback = False
        self.connection.run_on_commit = []

    def _set_autocommit(self, autocommit: bool, *_: object, **__: object) -> None:
        self._check_caller()
        self.connection.autocommit = autocommit
        if autocommit and self.connection.run_commit_hooks_on_set_autocommit_on:
            self.connection.run_and_clear_commit_hooks()
            self.connection.run_commit_hooks_on_set_autocommit_on = False

    def _check_caller(self) -> None:
        """Refuse what Django refuses: async code, another thread, and an atomic block."""
        self.connection.ensure_connection()
        self.connection.validate_thread_sharing()
        self.connection.validate_no_atomic_block()

    def _execute(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        # Only PostgreSQL aborts a transaction for one failed statement.
        if self._paused or not (self._postgresql or self.in_transaction):
            return execute(sql, *rest)
        if isinstance(sql, str) and sql.lstrip()[:15].upper() == "SET TRANSACTION":
            # A savepoint cannot have a mode of its own.
            return None
        try:
            self._begin()
            self._remember_settings(sql)
            result = execute(sql, *rest)
            if not self.in_transaction:
                self._keep()
        except BaseException:
            if not self.in_transaction:
                self._undo()
            raise
        return result

    def _begin(self) -> None:
        if not self._begun:
            self._restores.clear()
            self._send([f"SAVEPOINT {_SAVEPOINT}"], begun=True)

    def _remember_settings(self, sql: object) -> None:
        for name in _SET_LOCAL.findall(sql) if self._postgresql and isinstance(sql, str) else ():
            with self._cursor() as cursor:
                cursor.execute(f"SELECT quote_nullable(current_setting('{name}', true))")
                (value,) = cursor.fetchone()
            self._restores.setdefault(name.lower(), f"SELECT set_config('{name}', {value}, true)")

    def _keep(self) -> None:
        if self._begun:
            checks = self._constraint_checks if self._postgresql else []
            self._send([*checks, *self._restores.values(), *self._release], begun=False)

    def _undo(self) -> None:
        if self._begun:
            self._send([f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}", *self._release], begun=False)

    @property
    def _release(self) -> list[str]:
        return [] if self.connection.vendor == "oracle" else [f"RELEASE SAVEPOINT {_SAVEPOINT}"]

    @cached_property
    def _constraint_checks(self) -> list[str]:
        """Check the deferred constraints as a commit would, then put each back as declared."""
        with self._cursor() as cursor:
            cursor.execute(_IMMEDIATE_CONSTRAINTS)
            (immediate,) = cursor.fetchone()
        checks = ["SET CONSTRAINTS ALL IMMEDIATE", "SET CONSTRAINTS ALL DEFERRED"]
        return [*checks, f"SET CONSTRAINTS {immediate} IMMEDIATE"] if immediate else checks

    def _send(self, statements: list[str], *, begun: bool) -> None:
        with self._cursor() as cursor:
            for statement in [";".join(statements)] if self._postgresql else statements:
                cursor.execute(statement)
            self._begun = begun

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        """The driver's own, so that assertNumQueries() does not count these statements."""
        self.busy = True
        try:
            with (
                self.connection.wrap_database_errors,
                closing(self.connection.create_cursor()) as raw,
            ):
                yield raw
        finally:
            self.busy = False


def _outside_any_transaction() -> dict[str, Any]:
    return {
        "autocommit": True,
        "in_atomic_block": False,
        "atomic_blocks": [],
        "savepoint_ids": [],
        "commit_on_exit": True,
        "needs_rollback": False,
        "run_on_commit": [],
        "run_commit_hooks_on_set_autocommit_on": False,
    }


def _nothing() -> None:
    pass
