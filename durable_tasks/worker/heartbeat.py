"""Says that this worker lives, and takes over from those that no longer do."""

import logging
import random
import time
from collections.abc import Callable
from uuid import UUID

from django.db import OperationalError

from durable_tasks import conf
from durable_tasks.storage.executions import starts
from durable_tasks.storage.runs.claims import Scope
from durable_tasks.storage.upkeep import workers
from durable_tasks.worker.runs.pool import Pool
from durable_tasks.worker.service import Presence, Service

logger = logging.getLogger("durable_tasks")


class Heartbeat(Service):
    def __init__(
        self,
        presence: Presence,
        scope: Scope,
        concurrency: int,
        pool: Pool,
        announce: Callable[[UUID], None],
    ) -> None:
        super().__init__("heartbeat", presence)
        self._scope = scope
        self._concurrency = concurrency
        self._pool = pool
        self._announce = announce
        self._lease = conf.get().lease.total_seconds()
        self._interval = self._lease / 8
        # Soon enough to reconnect and beat before the lease runs out.
        self.patience = max(self._lease / 3, 1)
        self.max_back_off = min(self._interval, 2.0)
        self.last_beat = time.monotonic()
        self._no_reaping_before = 0.0

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.last_beat > self._lease / 2

    def register(self) -> None:
        """Take a new id. Should the insert fail or lose its answer, the next beat finds out."""
        worker_id = starts.new_id()
        self._announce(worker_id)
        self.presence.id = worker_id
        workers.register(self._scope, self._concurrency, worker_id)
        self.last_beat = time.monotonic()
        # A newcomer cannot know whether an outage has just ended, with the others on their way.
        self._spare_others(self._lease / 2)

    def reap_now(self) -> None:
        for worker_id in workers.beat(self.presence.id)[1]:
            _reap(worker_id)

    def tick(self) -> float:
        registered, silent = workers.beat(self.presence.id)
        if self.is_stale:
            # What kept this worker silent may have kept the others silent too.
            self._spare_others(self._lease)
        self.last_beat = time.monotonic()
        if not registered and not self.presence.stopping.is_set():
            logger.warning("This worker was taken for dead. It drops its claims and carries on.")
            self._pool.hand_back_waiting()
            self.register()
        next_beat = self.last_beat + self._interval
        # Each may wait for a lock. They must not cost this worker its own lease, nor must the
        # same one always use up the time.
        for worker_id in random.sample(silent, len(silent)):
            if self._no_reaping_before <= time.monotonic() < next_beat:
                _reap(worker_id)
        return max(next_beat - time.monotonic(), 0)

    def _spare_others(self, seconds: float) -> None:
        self._no_reaping_before = max(self._no_reaping_before, time.monotonic() + seconds)


def _reap(worker_id: UUID) -> None:
    try:
        count = workers.reap(worker_id)
    except OperationalError as error:
        logger.warning("Could not take over from worker %s yet: %s", worker_id, error)
        return
    if count is not None:
        logger.warning("Worker %s fell silent. Its %d executions will resume.", worker_id, count)
