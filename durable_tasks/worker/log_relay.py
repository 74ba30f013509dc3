"""Keeps the project's log handlers off the worker's own threads, since one may send mail."""

import logging
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections

from durable_tasks.worker.service import Service

logger = logging.getLogger("durable_tasks")

MAX_WAITING = 100_000
_LAST_LINES_TIMEOUT = 2.0


class _Relay(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="durable-log", daemon=True)
        self.records: queue.SimpleQueue[logging.LogRecord | None] = queue.SimpleQueue()
        self._dropped = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if not isinstance(threading.current_thread(), Service):
            return True
        if self.records.qsize() < MAX_WAITING:
            self.records.put(record)
        else:
            self._dropped += 1
        return False

    def run(self) -> None:
        while record := self.records.get():
            try:
                logger.handle(record)
                if self._dropped and self.records.empty():
                    dropped, self._dropped = self._dropped, 0
                    logger.warning("%d lines were dropped: a log handler is too slow.", dropped)
            except Exception:
                logging.Handler().handleError(record)
        connections.close_all()


@contextmanager
def relayed() -> Iterator[None]:
    relay = _Relay()
    relay.start()
    logger.addFilter(relay)
    try:
        yield
    finally:
        logger.removeFilter(relay)
        relay.records.put(None)
        relay.join(_LAST_LINES_TIMEOUT)
