"""What a run needs from whoever runs it: a worker's thread, or the test kit."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from durable_tasks.client.step_info import StepInfo
from durable_tasks.states import Kind
from durable_tasks.storage.rows import Address, Claim, Record
from durable_tasks.storage.runs import commit
from durable_tasks.storage.writes import Answer, FlagChangedArguments, Release, Save, Write

logger = logging.getLogger("durable_tasks")


class Host(ABC):
    # The connections that the body and its steps would use.
    connections: Sequence[BaseDatabaseWrapper]

    @abstractmethod
    def write(self, write: Write) -> Answer:
        """Commit it, and wait for the answer."""

    @abstractmethod
    def release(self, release: Release) -> None:
        """Commit it, now or soon."""

    @abstractmethod
    def wants_back(self, claim: Claim) -> bool:
        """Whether the run should stop before its next unrecorded call."""

    @abstractmethod
    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a step's function."""

    @abstractmethod
    def time_limit(
        self, limit: timedelta, overdue: Callable[[], Release]
    ) -> AbstractContextManager[None]:
        """Bound an attempt. A late block raises `StepTimeout` when it is left; or, where the
        host has meanwhile given up the claim with `overdue()`, `Suspended`."""

    def write_with(self, work: Callable[[], Save]) -> Answer:
        """Commit what `work` writes and the record that it returns, on this thread."""
        return commit.commit_with(work)

    def owns(self, error: BaseException) -> bool:
        """Whether this exception is the host's own business rather than a failed attempt."""
        return False

    def lost_database(self, claim: Claim, error: BaseException) -> bool:
        """Whether an outage is to blame for this exception, so that it costs no attempt."""
        return False

    def replayed(self, claim: Claim, address: Address, record: Record) -> None:  # noqa: B027
        """The body made a call that the history has."""

    def about_to_record(self, address: Address, kind: Kind) -> None:  # noqa: B027
        """The body made a call that has no outcome yet."""

    def arguments_changed(self, claim: Claim, address: Address, record: Record) -> None:
        logger.warning(
            "%s %s: step %r was replayed with other arguments than it ran with, and returns its "
            "stored result. Read changing data in a step of its own.",
            claim.task_name,
            claim.execution_id,
            address.key,
        )
        self.write(FlagChangedArguments(claim, record.id))
