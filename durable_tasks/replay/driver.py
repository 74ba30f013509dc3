"""Drives the core for a plain body, which blocks in each call until that is done.

The worker, the test kit and `check-replay` each subclass it, to say where commands go.
"""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper

from durable_tasks.client import scope, step_info
from durable_tasks.client.step_info import StepInfo
from durable_tasks.exceptions import Suspended, UsageError
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import (
    Command,
    Confirm,
    EndRun,
    FlagChangedArguments,
    HandBack,
    Load,
    Register,
    Reply,
    Save,
)
from durable_tasks.protocol.records import Record, WaitRecord
from durable_tasks.replay import announcements, attempts
from durable_tasks.replay.core.calls import Call, PatchCall, SaveWith
from durable_tasks.replay.core.replay import Replay
from durable_tasks.replay.core.steps import Attempt, StepCall
from durable_tasks.storage.runs import commit

logger = logging.getLogger("durable_tasks")

T = TypeVar("T")

# A step starts only on a claim that the database vouched for this recently, in seconds.
_FRESH = 0.025


class Driver(ABC):
    """One for each run."""

    def __init__(self, claim: Claim, connections: Sequence[BaseDatabaseWrapper]) -> None:
        self.claim = claim
        self.replay = Replay(claim)
        # Those that the body and its steps would use.
        self.connections = connections
        self._running_step: str | None = None
        self._body_thread = threading.get_ident()
        self._depth = 0

    # What a subclass decides.

    @abstractmethod
    def execute(self, command: Command) -> Record | Reply:
        """Commit it, and wait for the reply."""

    @abstractmethod
    def end_run(self, end: EndRun) -> None:
        """Commit it, now or soon."""

    def execute_with(self, work: Callable[[], Save]) -> Record | Reply:
        """Commit what `work` writes and the command that it returns, on this thread."""
        return commit.commit_with(work)

    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    def time_limit(
        self, limit: timedelta, overdue: Callable[[], EndRun]
    ) -> AbstractContextManager[None]:
        """Bound an attempt. A late block raises `StepTimeout` when it is left.

        A driver that has meanwhile ended the run with `overdue()` raises `Suspended` instead.
        """
        raise NotImplementedError

    def wants_back(self) -> bool:
        """Whether the run should stop before its next unrecorded call."""
        return False

    def owns(self, error: BaseException) -> bool:
        """Whether this exception is the driver's own business rather than a failed attempt."""
        return False

    def lost_database(self, error: BaseException) -> bool:
        """Whether an outage is to blame for this exception, so that it costs no attempt."""
        return False

    def arguments_changed(self, call: Call, record: Record) -> None:
        logger.warning(
            "%s %s: step %r was replayed with other arguments than it ran with, and returns its "
            "stored result. Read changing data in a step of its own.",
            self.claim.task_name,
            self.claim.execution_id,
            call.address.key,
        )
        self.execute(FlagChangedArguments(self.claim, record.id))

    # What a run and its context use.

    def begin(self) -> bool:
        """Get ready for the body. False if the run has ended without it."""
        if not self.claim.is_loaded:
            if self.execute(Load(self.claim)) is not Reply.DONE:
                return False
            self.replay = Replay(self.claim)
        self._depth = self._atomic_depth()
        return True

    def check(self, call: str) -> Replay:
        """Begin each `ctx` call with this, which refuses one that could not be replayed."""
        if self._running_step is not None:
            raise UsageError(
                f"{call} was called inside the step {self._running_step!r}. A step is skipped on "
                "replay, so make ctx calls in the body, between steps."
            )
        if threading.get_ident() != self._body_thread:
            raise UsageError(
                f"{call} was called from another thread. Calls are replayed in order, so make "
                "them in the body's own thread, and use child tasks to work in parallel."
            )
        if self.replay.stopped:
            raise Suspended
        if self._atomic_depth() > self._depth:
            raise UsageError(
                f"{call} was called inside transaction.atomic(), which cannot outlive a "
                "suspension. Open the transaction in a step, or use ctx.using(atomic=True)."
            )
        return self.replay

    def perform(self, call: Call) -> Any:
        self.start(call)
        return self.wait(call)

    def start(self, call: Call) -> None:
        self.replay.start(call)
        if call.record and call.has_other_arguments:
            self.arguments_changed(call, call.record)

    def wait(self, call: Call) -> Any:
        """Return the call's result, or end the run where that cannot be had now."""
        try:
            if not call.is_done:
                self._get_outcome(call)
        finally:
            # It refers back to the call, and would keep the history in memory until a collection.
            call.command = None
        if call.is_fresh and isinstance(call.record, WaitRecord):
            announcements.wait_ended(self.claim, call.address.key, call.record)
        return self.replay.result(call)

    def suspend(self, end: EndRun) -> NoReturn:
        self.replay.stopped = True
        self.end_run(end)
        raise Suspended

    def confirm(self, within: float) -> None:
        """Look for a cancel or a takeover, unless a commit has done so this recently."""
        stale = time.monotonic() - self.claim.confirmed_at > within
        if stale and self.execute(Confirm(self.claim)) is Reply.FENCED:
            self.replay.stop()

    def _get_outcome(self, call: Call) -> None:
        if type(call) is StepCall:
            self.confirm(_FRESH)
        if type(call) is not PatchCall and self.wants_back():
            self.suspend(HandBack(self.claim))
        while not call.is_done:
            self.replay.accept(call, self._carry_out(self.replay.next_command(call)))

    def _carry_out(self, command: Command) -> Record | Reply:
        if isinstance(command, Attempt):
            return self._attempt(command)
        if isinstance(command, EndRun):
            self.suspend(command)
        if isinstance(command, SaveWith):
            try:
                return self.execute_with(command.work)
            except Exception as error:
                self._hand_back_after_outage(error)
                raise
        if isinstance(command, Register):
            # A plain body has nothing else to do while it waits.
            command.suspends = True
        reply = self.execute(command)
        announcements.committed(command, reply)
        return reply

    def _attempt(self, attempt: Attempt) -> Record | Reply:
        running = attempts.Running(attempt, self.execute, self.call_step, self.time_limit)
        try:
            if attempt.step.policy.atomic:
                # Around the commit too, since that runs the step's on_commit callbacks.
                reply = self._in_step(running, lambda: self.execute_with(running.call))
            else:
                reply = self.execute(self._in_step(running, running.call))
        except Suspended:
            self.replay.stop()
        except BaseException as error:
            if self.owns(error):
                raise
            self._hand_back_after_outage(error)
            if isinstance(error, TypeError):
                attempt.step.check_arguments()
            failure = running.failed(error)
            if failure.record.is_open:
                self.suspend(attempt.back_off(failure))
            reply = self.execute(failure)
        announcements.committed(running.outcome, reply)
        return reply

    def _in_step(self, running: attempts.Running, work: Callable[[], T]) -> T:
        self._running_step = running.info.key
        tokens = step_info.current.set(running.info), scope.in_body.set(False)
        try:
            return work()
        finally:
            self._running_step = None
            step_info.current.reset(tokens[0])
            scope.in_body.reset(tokens[1])

    def _hand_back_after_outage(self, error: BaseException) -> None:
        if self.lost_database(error):
            self.suspend(HandBack(self.claim))

    def _atomic_depth(self) -> int:
        depth = 0
        for connection in self.connections:
            depth += len(connection.atomic_blocks)
        return depth
