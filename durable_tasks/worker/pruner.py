"""Applies the retention settings, taking a small share of the database's time."""

import logging
import time
from collections.abc import Iterator
from itertools import chain

from durable_tasks import conf
from durable_tasks.client import registry
from durable_tasks.storage import db, retention
from durable_tasks.worker import connections
from durable_tasks.worker.service import Presence, Service

logger = logging.getLogger("durable_tasks")

# Seconds of rest for each second of work.
_REST = 3


class Pruner(Service):
    def __init__(self, presence: Presence) -> None:
        super().__init__("pruner", presence)
        settings = conf.get()
        ages = [age for age in (settings.retention, settings.event_retention) if age]
        self._interval = min([3600.0, *(max(age.total_seconds() / 10, 1) for age in ages)])
        self._pass: Iterator[retention.Batch] | None = None
        self._removed = 0

    def tick(self) -> float:
        # A pass that raises is over, and the next begins afresh.
        current, self._pass = self._pass or self._begin(), None
        began = time.monotonic()
        if batch := next(current, None):
            self._pass = current
            self._removed += batch.removed + batch.continuations
            return (time.monotonic() - began) * _REST
        if self._removed:
            logger.info("Pruned %d old executions, continuations and events.", self._removed)
        self._removed = 0
        connections.discard(db.connection())
        return self._interval

    def _begin(self) -> Iterator[retention.Batch]:
        executions, events = conf.get().retention, conf.get().event_retention
        return chain(
            retention.prune_executions(executions, registry.longest_rate()) if executions else (),
            retention.prune_events(events) if events else (),
        )
