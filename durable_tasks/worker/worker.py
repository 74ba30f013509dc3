"""One worker process: starts its threads, watches them, and stops them in order."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from uuid import UUID

from durable_tasks import conf
from durable_tasks.client import registry
from durable_tasks.storage import db, hints, workers
from durable_tasks.storage.claims import Scope
from durable_tasks.storage.hints import Hint
from durable_tasks.worker import connections, heartbeat
from durable_tasks.worker.claimer import Claimer
from durable_tasks.worker.dispatcher import Dispatcher
from durable_tasks.worker.listener import Listener
from durable_tasks.worker.pool import Pool
from durable_tasks.worker.service import Presence, Service

logger = logging.getLogger("durable_tasks")

DEFAULT_CONCURRENCY = 16
DEFAULT_SHUTDOWN_TIMEOUT = 25.0

_WATCH_INTERVAL = 0.25
_LAST_WORDS_TIMEOUT = 3.0


class Worker:
    def __init__(
        self,
        queues: Sequence[str] = (),
        concurrency: int = DEFAULT_CONCURRENCY,
        *,
        burst: bool = False,
        shutdown_timeout: float = DEFAULT_SHUTDOWN_TIMEOUT,
    ) -> None:
        self._scope = Scope(registry.names(), list(queues))
        self._concurrency = concurrency
        self._shutdown_timeout = shutdown_timeout
        # A SimpleQueue is the one thing that a signal handler can safely touch.
        self._requests: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._presence = presence = Presence(UUID(int=0))
        self._pool = Pool(presence, concurrency)
        self._claimer = Claimer(
            presence, self._scope, self._pool, self._end_burst if burst else None
        )
        self._dispatcher = Dispatcher(presence)
        self._heartbeat = heartbeat.Heartbeat(presence, self._scope, concurrency, self._pool)
        self._services: list[Service] = [
            self._heartbeat,
            self._pool.writer,
            self._dispatcher,
            self._claimer,
        ]
        if conf.get().listen:
            self._services.append(Listener(presence, self._receive))

    def request_stop(self) -> None:
        """The first request lets running steps finish, and a second does not."""
        self._requests.put(None)

    def run(self) -> bool:
        """Work until asked to stop. Returns False if a step had to be left running."""
        self._start()
        try:
            while not self._watch(_WATCH_INTERVAL):
                pass
            self._drain()
        finally:
            threads_ended = self._stop()
        return threads_ended

    def _start(self) -> None:
        self._presence.id = workers.register(self._scope, self._concurrency)
        # Before the first claim, so that a burst also finishes what a dead worker left.
        for silent in workers.beat(self._presence.id)[1]:
            heartbeat.reap(silent)
        if not db.in_transaction():
            db.connection().close()
        logger.info(
            "Worker %s started: %d threads, %d tasks, %s.",
            self._presence.id,
            self._concurrency,
            len(self._scope.task_names),
            f"queues {', '.join(self._scope.queues)}" if self._scope.queues else "all queues",
        )
        hints.local_receivers.append(self._receive)
        self._pool.start()
        for service in self._services:
            service.start()

    def _watch(self, timeout: float) -> bool:
        """Returns whether a request to stop came within the timeout."""
        for service in self._services:
            service.cut_if_hanging()
        try:
            self._requests.get(timeout=timeout)
        except queue.Empty:
            return False
        return True

    def _drain(self) -> None:
        """Claim no more. Running executions go back at their next `ctx` call."""
        self._presence.stopping.set()
        self._claimer.stop()
        deadline = time.monotonic() + self._shutdown_timeout
        if not self._pool.idle:
            logger.info("Stopping once the running steps have finished.")
        while self._claimer.is_alive() or not self._pool.idle:
            self._pool.hand_back_waiting()
            if self._watch(0.01) or time.monotonic() > deadline:
                logger.warning("Stopping now. The steps that are still running will run again.")
                break

    def _stop(self) -> bool:
        self._presence.stopping.set()
        # Results that are already in hand are worth a moment.
        _wait_until(lambda: self._pool.writer.idle, 1)
        hints.local_receivers.remove(self._receive)
        self._pool.stop()
        for service in self._services:
            service.stop()
        # On a thread of its own, so that a database that is away cannot hold up the exit.
        farewell = threading.Thread(target=self._deregister, daemon=True)
        farewell.start()
        threads = [farewell, *self._services]
        _wait_until(lambda: not any(t.is_alive() for t in threads), _LAST_WORDS_TIMEOUT)
        logger.info("Worker %s stopped.", self._presence.id)
        return self._pool.join(0.2)

    def _deregister(self) -> None:
        wrapper = connections.dedicate(_LAST_WORDS_TIMEOUT)
        try:
            workers.deregister(self._presence.id)
        except Exception as error:
            logger.warning("Could not sign off. Others will take over after the lease: %s", error)
        finally:
            connections.discard(wrapper)

    def _end_burst(self) -> None:
        self._presence.stopping.set()
        self.request_stop()

    def _receive(self, hint: Hint, again_after: float = 0) -> None:
        (self._claimer if hint is Hint.READY else self._dispatcher).poke(again_after)


def _wait_until(condition: Callable[[], bool], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
