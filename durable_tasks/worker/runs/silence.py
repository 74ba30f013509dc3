"""Frees task threads whose connection has gone silent without being closed.

A slow statement looks the same from here, so the server is asked whether it is working on one.
"""

import logging
import time
from collections.abc import Iterable

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from durable_tasks.storage.postgres import backends, db
from durable_tasks.worker import connections
from durable_tasks.worker.service import Presence

logger = logging.getLogger("durable_tasks")


class SilenceWatch:
    def __init__(self, presence: Presence) -> None:
        self._presence = presence
        self._patience = db.patience_ms() / 1000
        self._next_look = 0.0
        # When each backend was first seen owing an answer, in an unbroken run of looks.
        self._owing_since: dict[int, float] = {}

    def look(self, wrappers: Iterable[BaseDatabaseWrapper]) -> None:
        now = time.monotonic()
        # Behind a pooler there is no telling which backend serves a connection.
        if now < self._next_look or not db.is_direct():
            return
        self._next_look = now + self._patience / 5
        owing = {pid: wrapper for wrapper in wrappers if (pid := _owing_backend(wrapper))}
        self._owing_since = {pid: self._owing_since.get(pid, now) for pid in owing}
        overdue = [pid for pid, since in self._owing_since.items() if now - since > self._patience]
        silent = backends.not_working(overdue, self._patience) if overdue else []
        if silent:
            logger.warning("%d connections of task threads went silent, and are cut.", len(silent))
            # It is an outage, so it costs no attempt, and the other connections are suspect too.
            self._presence.dead_ends += 1
            for pid in silent:
                connections.cut(owing[pid])
            backends.end(silent, self._presence.id)


def _owing_backend(wrapper: BaseDatabaseWrapper) -> int | None:
    raw = wrapper.connection
    try:
        if raw is not None and raw.pgconn.transaction_status == TransactionStatus.ACTIVE:
            return int(raw.pgconn.backend_pid)
    except psycopg.Error:
        return None
    return None
