"""Says that this worker lives, and takes over from those that no longer do."""

import logging
import time
from uuid import UUID

from django.db import OperationalError

from durable_tasks import conf
from durable_tasks.storage import workers
from durable_tasks.storage.claims import Scope
from durable_tasks.worker.pool import Pool
from durable_tasks.worker.service import Presence, Service

logger = logging.getLogger("durable_tasks")


class Heartbeat(Service):
    def __init__(self, presence: Presence, scope: Scope, concurrency: int, pool: Pool) -> None:
        super().__init__("heartbeat", presence)
        self._scope = scope
        self._concurrency = concurrency
        self._pool = pool
        self._lease = conf.get().lease.total_seconds()
        # Soon enough to reconnect and beat before the lease runs out.
        self.patience = max(self._lease / 3, 1)
        self.last_beat = time.monotonic()
        self._no_reaping_before = 0.0

    def tick(self) -> float:
        registered, silent = workers.beat(self.presence.id)
        now = time.monotonic()
        if now - self.last_beat > self._lease / 2:
            # What kept this worker silent may have kept the others silent too.
            self._no_reaping_before = now + self._lease
        self.last_beat = now
        if not registered and not self.presence.stopping.is_set():
            self._register_anew()
        if now >= self._no_reaping_before:
            for worker_id in silent:
                reap(worker_id)
        return self._lease / 8

    def _register_anew(self) -> None:
        logger.warning("This worker was taken for dead. It drops its claims and carries on.")
        self._pool.hand_back_waiting()
        self.presence.id = workers.register(self._scope, self._concurrency)


def reap(worker_id: UUID) -> None:
    try:
        count = workers.reap(worker_id)
    except OperationalError as error:
        logger.warning("Could not take over from worker %s yet: %s", worker_id, error)
        return
    if count is not None:
        logger.warning("Worker %s fell silent. Its %d executions will resume.", worker_id, count)
