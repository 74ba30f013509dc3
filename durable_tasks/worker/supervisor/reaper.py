"""Hands on the executions of a supervisor's dead children, without waiting for their lease."""

import logging
import time
from collections import deque
from uuid import UUID

from durable_tasks.storage.postgres import db
from durable_tasks.storage.upkeep import workers
from durable_tasks.worker import connections
from durable_tasks.worker.service import Presence, Service

logger = logging.getLogger("durable_tasks")


class Reaper(Service):
    def __init__(self) -> None:
        super().__init__("reaper", Presence(UUID(int=0)))
        self._dead: deque[UUID] = deque()

    def reap(self, worker_id: UUID) -> None:
        self._dead.append(worker_id)
        self.poke()

    @property
    def idle(self) -> bool:
        return not self._dead

    def finish(self, timeout: float) -> None:
        """Stop, after a last chance to catch up. What is left falls to the lease."""
        deadline = time.monotonic() + timeout
        while self._dead and time.monotonic() < deadline:
            time.sleep(0.01)
        self.stop()

    def tick(self) -> None:
        while self._dead:
            if count := workers.reap(self._dead[0], known_dead=True):
                logger.warning("Worker %s died. Its %d executions resume.", self._dead[0], count)
            self._dead.popleft()
        # Deaths are rare, and connections are not free.
        connections.discard(db.connection())
