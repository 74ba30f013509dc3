"""Keeping a task thread's connections between runs, without what a run did to their sessions."""

import logging
import re
from collections.abc import Callable
from contextvars import copy_context
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.dummy.base import DatabaseWrapper as PlainWrapper
from django.db.backends.signals import connection_created
from psycopg.sql import quote

from durable_tasks.storage.postgres import prepared
from durable_tasks.worker import connections

logger = logging.getLogger("durable_tasks")

# DISCARD ALL, less the prepared statements and their plans, which psycopg and the engine count on.
_RESET = (
    "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; CLOSE ALL; UNLISTEN *; "
    "DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_catalog.pg_advisory_unlock_all()"
)

_CHANGES_SESSION = re.compile(
    r"""(?:^|;|\*/|--.*\n)\s*
        (?: SET\s+(?!\s|LOCAL\b|TRANSACTION\b|CONSTRAINTS\b)
          | (?:RESET|LISTEN|DO|CALL|USE|PRAGMA|ATTACH|ALTER\s+SESSION)\b )
      | \b(?: set_config\s*\((?![^()]*,\s*true\s*\))
            | pg_(?:try_)?advisory_lock | get_lock\b
            | (?:CREATE|REPLACE|LOCAL|GLOBAL|INTO)\s+TEMP(?:ORARY)?\b )""",
    re.IGNORECASE | re.VERBOSE,
)

_DJANGO_S_ATTRIBUTES = vars(PlainWrapper({})).keys() - {"force_debug_cursor"}

# By the driver's connection, since a pool hands the same one out again and again.
_direct: "WeakKeyDictionary[psycopg.Connection[Any], bool]" = WeakKeyDictionary()


class Session:
    """One alias of one task thread.

    A PostgreSQL session that is this connection's alone is reset after a run that used it. Behind
    a pooler a reset could land in someone else's session, and other databases have none. There
    the connection is closed instead, after a run whose statements look as if they changed it.
    """

    def __init__(self, wrapper: BaseDatabaseWrapper) -> None:
        self.wrapper = wrapper
        # Whether anything was sent since the session was last known to be clean.
        self.used = False
        self._resettable = False
        self._changed = False
        self._set_up_by_receivers = False
        self._pooled = bool(wrapper.settings_dict["OPTIONS"].get("pool"))
        self._execute_wrappers = list(wrapper.execute_wrappers)
        # A tenant library's backend keeps its tenant here, and would set the schema again.
        self._attributes = {k: v for k, v in vars(wrapper).items() if k not in _DJANGO_S_ATTRIBUTES}
        # Django has no signal for before the receivers, after the last of them, or a close.
        self._connect, self._init = wrapper.connect, wrapper.init_connection_state
        self._close = wrapper.close
        vars(wrapper).update(connect=self._on_connect, init_connection_state=self._on_init)
        if self._pooled:
            vars(wrapper).update(close=self._on_return_to_pool)

    def end_run(self) -> None:
        """Keep the connection for the next run, unless it is spoilt or a pool's."""
        wrapper = self.wrapper
        vars(wrapper).update(self._attributes)
        wrapper.execute_wrappers[:] = self._execute_wrappers
        if wrapper.connection is None:
            return
        if self._pooled or not self._make_clean():
            connections.discard(wrapper)
        wrapper.queries_log.clear()

    def cut_off(self) -> None:
        """From another thread: end the session, and with it its transaction and its locks."""
        wrapper = self.wrapper
        if wrapper.connection is not None and not self.used:
            # The run has nothing in it to lose, so Django may quietly connect again.
            wrapper.health_check_enabled, wrapper.health_check_done = True, False
        connections.interrupt(wrapper)

    def _make_clean(self) -> bool:
        wrapper = self.wrapper
        if self._changed or wrapper.autocommit != wrapper.settings_dict["AUTOCOMMIT"]:
            return False
        if connections.left_in_transaction(wrapper):
            return False
        if self.used and self._resettable:
            try:
                copy_context().run(self._reset)
            except Exception as error:
                logger.debug("Could not reset the session of %r: %s", wrapper.alias, error)
                return False
        if self.used and not self._pooled:
            self._await_use()
        return True

    def _reset(self) -> None:
        wrapper, raw, statements = self.wrapper, self.wrapper.connection, [_RESET]
        # What Django sets on a new connection, in the same round trip.
        if zone := wrapper.timezone_name:
            statements.append(f"SET TIME ZONE {quote(zone)}")
        if role := wrapper.settings_dict["OPTIONS"].get("assume_role"):
            statements.append(f"SET ROLE {quote(role)}")
        raw.execute(";".join(statements), prepare=False)
        if not self._pooled:
            # A pool's next borrower does both by itself.
            self._init()
            if self._set_up_by_receivers:
                connection_created.send(sender=type(wrapper), connection=wrapper)
                wrapper.execute_wrappers[:] = self._execute_wrappers
        if not raw.autocommit:
            raw.commit()

    def _await_use(self) -> None:
        """Note the next thing sent, also past Django's cursors, at no cost to those after it."""
        raw = self.wrapper.connection
        if not isinstance(raw, psycopg.Connection):
            return

        def first_wait(*args: Any, **kwargs: Any) -> Any:
            self.used = True
            vars(raw).pop("wait", None)
            return raw.wait(*args, **kwargs)

        self.used = False
        vars(raw)["wait"] = first_wait

    def _on_init(self) -> None:
        self._init()
        self._await_use()

    def _on_connect(self) -> None:
        """What connecting adds to the wrapper is the project's set-up, and outlasts the run."""
        wrapper = self.wrapper
        execute_wrappers, attributes = list(wrapper.execute_wrappers), dict(vars(wrapper))
        # Until the set-up is through, the connection is not one to keep.
        self._changed, self._resettable = True, False
        self._connect()
        self._set_up_by_receivers = self.used
        with wrapper.wrap_database_errors:
            self._resettable = _is_direct(wrapper.connection)
        if not self._resettable and self._watch not in wrapper.execute_wrappers:
            # First, since Django's `execute_wrapper()` removes whichever is last.
            wrapper.execute_wrappers.insert(0, self._watch)
        self._execute_wrappers += [w for w in wrapper.execute_wrappers if w not in execute_wrappers]
        for name in self._attributes:
            if (value := getattr(wrapper, name, None)) is not attributes.get(name):
                self._attributes[name] = value
        self._changed, self.used = False, True
        if isinstance(wrapper.connection, psycopg.Connection):
            vars(wrapper.connection).pop("wait", None)

    def _on_return_to_pool(self) -> None:
        raw = self.wrapper.connection
        if raw is not None and not self._make_clean():
            # The pool replaces a closed one.
            raw.close()
        self._close()

    def _watch(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        self._changed = self._changed or not isinstance(sql, str) or changes_session(sql)
        return execute(sql, *rest)


def changes_session(sql: str) -> bool:
    """As far as the text tells. It cannot see into a function or a trigger."""
    return _CHANGES_SESSION.search(sql) is not None


def _is_direct(raw: object) -> bool:
    if not isinstance(raw, psycopg.Connection):
        return False
    if raw not in _direct:
        ((server_pid,),) = raw.execute("SELECT pg_catalog.pg_backend_pid()", prepare=False)
        _direct[raw] = prepared.is_direct(raw, server_pid)
        if not raw.autocommit:
            raw.commit()
    return _direct[raw]
