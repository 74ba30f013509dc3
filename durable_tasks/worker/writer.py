"""Commits whatever the task threads have handed in since the last commit."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from durable_tasks.states import Status
from durable_tasks.storage import commit, db
from durable_tasks.storage.writes import Answer, Finish, Signal, Write
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.worker.service import Presence, Service

logger = logging.getLogger("durable_tasks")

MAX_BATCH = 1_000


@dataclass(slots=True)
class _Pending:
    write: Write
    answered: "threading.Lock | None" = None
    answer: Answer = Signal.FENCED
    # The lock of the thread that this one's is to wake.
    wakes: "threading.Lock | None" = None


def _wake(batch: list[_Pending]) -> None:
    """Each thread wakes the next. All at once, they would spend their time fighting for the GIL."""
    first = None
    for pending in reversed(batch):
        if pending.answered:
            pending.wakes, first = first, pending.answered
    if first:
        first.release()


class Writer(Service):
    def __init__(self, presence: Presence, on_answer: Callable[[Write, Answer], None]) -> None:
        super().__init__("writer", presence)
        self._on_answer = on_answer
        self._inbox: deque[_Pending] = deque()
        # Kept across a failed tick: after an outage the same batch is committed again.
        self._batches: deque[list[_Pending]] = deque()

    def write(self, write: Write) -> Answer:
        answered = threading.Lock()
        answered.acquire()
        pending = _Pending(write, answered)
        self._inbox.append(pending)
        self.poke()
        answered.acquire()
        if pending.wakes:
            pending.wakes.release()
        return pending.answer

    def post(self, write: Write) -> None:
        self._inbox.append(_Pending(write))
        self.poke()

    @property
    def idle(self) -> bool:
        return not self._inbox and not self._batches

    def tick(self) -> float | None:
        if not self._batches:
            if not self._inbox:
                return None
            self._batches.append(batch := [])
            batch += [self._inbox.popleft() for _ in range(min(len(self._inbox), MAX_BATCH))]
        batch = self._batches[0]
        try:
            answers = commit.commit([pending.write for pending in batch])
        except Exception as error:
            if db.is_transient(error):
                raise
            self._isolate(batch, error)
        else:
            for pending, answer in zip(batch, answers, strict=True):
                self._answer(pending, answer)
            _wake(batch)
        self._batches.popleft()
        return 0

    def _answer(self, pending: _Pending, answer: Answer) -> None:
        pending.answer = answer
        try:
            self._on_answer(pending.write, answer)
        except Exception:
            logger.exception("Could not report the outcome of a write.")

    def _isolate(self, batch: list[_Pending], error: Exception) -> None:
        """Halve the batch until the bad write stands alone, then fail only its execution."""
        if half := len(batch) // 2:
            self._batches.extend([batch[:half], batch[half:]])
            return
        (pending,) = batch
        claim = pending.write.claim
        logger.error(
            "%s %s: a write was refused.", claim.task_name, claim.execution_id, exc_info=error
        )
        failure = Finish(claim, Status.FAILED, error=ErrorInfo.of(error).dumps())
        try:
            self._on_answer(failure, commit.commit([failure])[0])
        except Exception as second:
            if db.is_transient(second):
                raise
            self._on_answer(failure, Signal.FENCED)
        # Its answer stays FENCED, which ends the run.
        _wake(batch)
