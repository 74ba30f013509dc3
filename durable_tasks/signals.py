"""Signals, each sent once its subject is committed. The sender is the task's `name`.

They suit metrics and logs. A process that dies just after the commit never sends them.
"""

import logging
import sys
from asyncio import CancelledError
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.dispatch import Signal

__all__ = [
    "ExecutionInfo",
    "execution_finished",
    "execution_started",
    "race_settled",
    "step_finished",
]

logger = logging.getLogger("durable_tasks")

# Each brings `execution`, and the last three also:
execution_started = Signal()
execution_finished = Signal()  # status, error
step_finished = Signal()  # key, status, attempt, error, duration
race_settled = Signal()  # key, winner

# For tracing: a sleep or wait of any kind is over. Brings key, kind, began and winners.
_wait_ended = Signal()
# For exporters: the process is about to end without running its exit handlers.
_exiting = Signal()


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """An execution as signal receivers and middleware see it."""

    id: UUID
    task_name: str
    queue: str
    created_at: datetime
    attempt: int
    parent_id: UUID | None

    def _send(self, signal: Signal, **facts: Any) -> None:
        try:
            # Django matches senders by identity. It logs what a receiver raises, and goes on.
            signal.send_robust(sys.intern(self.task_name), execution=self, **facts)
        except (Exception, SystemExit, CancelledError):
            # Except for these two, and its logging itself fails on a receiver that has no name.
            logger.exception("%s %s: a signal receiver failed.", self.task_name, self.id)
