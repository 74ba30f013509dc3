"""Undoing what a run did to the test's connection. A reset would undo the test's own set-up too."""

import re
from collections.abc import Callable
from contextlib import closing
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from durable_tasks.testing.autocommit import is_aborted
from durable_tasks.worker.runs.session_reset import changes_session

# SET has a syntax of its own for these.
_UNNAMED_SETTINGS = ["session_authorization", "role", "timezone", "search_path"]
_SETTINGS = "SELECT name, current_setting(name, true) FROM unnest(%s::text[]) name"

# For each thing that the session holds, the statement that gives it up.
_HOLDINGS = """
SELECT 'DROP TABLE IF EXISTS pg_temp.' || quote_ident(relname) || ' CASCADE' FROM pg_class
WHERE relnamespace = pg_my_temp_schema() AND relkind IN ('r', 'p')
UNION SELECT 'UNLISTEN ' || quote_ident(channel) FROM pg_listening_channels() channel
UNION SELECT 'SELECT pg_advisory_unlock_all()' FROM pg_locks
WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    AND (classid, objid, objsubid)::text <> ALL (%s::text[])
"""
_LOCKS = """
SELECT (classid, objid, objsubid)::text FROM pg_locks
WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


class Leftovers:
    """Around a run. It goes by the text of the statements, so most runs cost it no query."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._connection = connection
        self._execute_wrappers = list(connection.execute_wrappers)
        self._settings: dict[str, str | None] = {}
        self._held: list[tuple[str]] = []
        self._locks: list[str] = []

    def __enter__(self) -> None:
        if self._connection.vendor == "postgresql":
            self._connection.execute_wrappers.append(self._watch)

    def __exit__(self, *raised: object) -> None:
        connection = self._connection
        connection.execute_wrappers[:] = self._execute_wrappers
        if not self._settings or connection.connection is None or is_aborted(connection):
            return
        for name, value in self._query(_SETTINGS, [list(self._settings)]):
            if value != self._settings[name]:
                self._query("SELECT set_config(%s, %s, false)", [name, self._settings[name]])
        for holding in self._query(_HOLDINGS, [self._locks]):
            if holding not in self._held:
                self._query(holding[0])

    def _watch(self, execute: Callable[..., Any], sql: Any, params: Any, *rest: Any) -> Any:
        if isinstance(sql, str) and changes_session(sql):
            if not self._settings:
                self._locks = [lock for (lock,) in self._query(_LOCKS)]
                self._held = self._query(_HOLDINGS, [self._locks])
            # Any word may be a setting's name. One that is not reads as NULL, now and later.
            words = re.findall(r"[a-z_][\w.]*", f"{sql} {params}".lower())
            self._settings = {
                **dict(self._query(_SETTINGS, [_UNNAMED_SETTINGS + words])),
                **self._settings,
            }
        return execute(sql, params, *rest)

    def _query(self, sql: str, params: list[Any] | None = None) -> list[Any]:
        """On the driver's own cursor, so that assertNumQueries() does not count it."""
        connection = self._connection
        with connection.wrap_database_errors, closing(connection.create_cursor()) as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall()) if cursor.description else []
