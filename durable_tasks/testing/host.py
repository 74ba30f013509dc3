"""Runs one claim in the test's own thread, with the test's stubs, crashes and strictness."""

import decimal
import re
import threading
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NoReturn
from unittest.mock import Mock

from django.db import connections

from durable_tasks.client import scope
from durable_tasks.client.step_info import StepInfo
from durable_tasks.exceptions import Cancelled, Suspended
from durable_tasks.replay import announcements, steps
from durable_tasks.replay.host import Host
from durable_tasks.replay.run import run
from durable_tasks.states import Outcome, Status
from durable_tasks.storage.postgres import db
from durable_tasks.storage.rows import Address, Claim, Record
from durable_tasks.storage.runs import commit
from durable_tasks.storage.writes import (
    Answer,
    BackOff,
    Finish,
    HandBack,
    Register,
    Release,
    Report,
    Save,
    Signal,
    Write,
)
from durable_tasks.testing import clocks
from durable_tasks.testing.alarm import Alarm, Interrupted
from durable_tasks.testing.autocommit import Autocommit
from durable_tasks.testing.leftovers import Leftovers
from durable_tasks.testing.limits import Limits, Tally
from durable_tasks.testing.script import Script
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.raised import context_manager, leaves, wait_for

_WRITES = re.compile(
    r"\s*(WITH\b.*\b)?(INSERT\s+INTO|UPDATE\s+\S+\s+SET|DELETE\s+FROM|MERGE\s+INTO|TRUNCATE)\b",
    re.IGNORECASE | re.DOTALL,
)


class _Violation(BaseException):
    """Not an `Exception`, so that the body cannot catch it and the engine does not retry it."""


class KitHost(Host):
    def __init__(
        self, script: Script, claim: Claim, *, strict: bool, tally: Tally | None = None
    ) -> None:
        self.connections = [connections[alias] for alias in connections]
        self._imitations = [Autocommit(c) for c in self.connections if c.in_atomic_block]
        self._script = script
        self._tally = tally or Tally(Limits())
        self._claim = claim
        self._strict = strict
        self._unseen = _to_be_replayed(claim, script)
        self._recorded = False
        # Stopped by the kit rather than by the body, and to be run again at once.
        self._restarted = False
        self._violation: str | None = None
        self._thread = threading.get_ident()
        self._held_reports: list[Report] = []
        self._watching = True
        self._committing = False

    def run(self) -> None:
        __tracebackhide__ = True
        with ExitStack() as stack:
            # It is changed in place, so the run's copy of the context variables does not cover it.
            stack.enter_context(decimal.localcontext())
            for connection in self.connections:
                stack.enter_context(Leftovers(connection))
            for connection in self.connections if self._strict else ():
                stack.enter_context(connection.execute_wrapper(self._watch_statement))
            for imitation in self._imitations:
                stack.enter_context(imitation.applied())
            with suppress(_Violation):
                run(self._claim, self)
        if complaint := self._violation or self._tally.run(self._claim, restarted=self._restarted):
            raise AssertionError(f"{self._claim.task_name}: {complaint}")
        if self._restarted:
            commit.commit([*self._held_reports, HandBack(self._claim)])

    def write(self, write: Write) -> Answer:
        if self._violation:
            return Signal.FENCED
        if isinstance(write, Report) and not self._can_commit():
            self._held_reports.append(write)
            return Signal.DONE
        self._note_failure(write.step if isinstance(write, BackOff) and write.step else write)
        with self._as_engine():
            self._check_deadline(write)
            self._send_held_reports()
            return self._counted(commit.commit([write])[0])

    def write_with(self, work: Callable[[], Save]) -> Answer:
        # A dedupe key's start is the engine's own write, though it is made from the body.
        with self._unwatched():
            answer = super().write_with(work)
        with self._as_engine():
            self._send_held_reports()
        return self._counted(answer)

    def release(self, release: Release) -> None:
        if self._strict and isinstance(release, Finish) and release.status is not Status.FAILED:
            self.wants_back(release.claim)
        if not self._restarted:
            for imitation in self._imitations:
                imitation.reset()
            announcements.committed(release, self.write(release))

    def wants_back(self, claim: Claim) -> bool:
        if self._strict and self._unseen:
            first = min(self._unseen, key=lambda address: claim.history[address].id)
            self._fail(
                f"a replay did not repeat the {claim.history[first].kind} {first.key!r}. Keys, and "
                "the way through the body, must depend only on arguments and recorded results."
            )
        self._restarted = self._strict and self._recorded
        return self._restarted

    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        script = self._script
        script.ran.add(step.key)
        if step.key in script.stubs:
            script.reached.add(step.key)
            fn = partial(_call_stub, script.stubs[step.key])
        with self._ending_its_transactions(step):
            value = fn(*args, **kwargs)
        if step.key in script.crashes:
            script.crashes.remove(step.key)
            self._restarted = True
            raise Suspended
        return value

    @context_manager
    def time_limit(self, limit: timedelta, overdue: Callable[[], Release]) -> Iterator[None]:
        alarm = Alarm(limit.total_seconds(), self._in_own_statement)
        try:
            with alarm.set():
                yield
        except (Interrupted, Exception) as error:
            if not alarm.overdue:
                raise
            # Its traceback shows where the step was stuck.
            raise steps.too_late(limit).with_traceback(error.__traceback__) from None
        if alarm.overdue:
            raise steps.too_late(limit)

    def owns(self, error: BaseException) -> bool:
        # What is left is the test runner's: an interrupt, pytest.fail() and the like.
        engine_s = Exception | SystemExit | Suspended | Cancelled | GeneratorExit
        return not all(isinstance(each, engine_s | CancelledError) for each in leaves(error))

    def replayed(self, claim: Claim, address: Address, record: Record) -> None:
        self._unseen.discard(address)

    def arguments_changed(self, claim: Claim, address: Address, record: Record) -> None:
        self._fail(
            f"the {record.kind} {address.key!r} was replayed with other arguments than it was "
            "recorded with. Read the time, random values and the database in a step of their own."
        )

    def _can_commit(self) -> bool:
        """Not from an async step's thread, nor in a transaction that may yet roll back."""
        if threading.get_ident() != self._thread:
            return False
        return not db.in_transaction() and not any(i.in_transaction for i in self._imitations)

    def _in_own_statement(self) -> bool:
        return self._committing or any(imitation.busy for imitation in self._imitations)

    def _send_held_reports(self) -> None:
        if reports := self._held_reports[:]:
            del self._held_reports[: len(reports)]
            commit.commit(reports)

    def _counted(self, answer: Answer) -> Answer:
        if isinstance(answer, Record):
            self._recorded = True
            if complaint := self._tally.call(self._claim):
                self._fail(complaint)
        return answer

    def _note_failure(self, write: Write) -> None:
        if isinstance(write, Save | BackOff | Finish) and write.error:
            where = f"step {write.address.key!r}" if isinstance(write, Save) else "the body"
            error = ErrorInfo.loads(write.error)
            self._script.failures.append(f"{self._claim.task_name}, {where}:\n{error.traceback}")

    def _check_deadline(self, write: Write) -> None:
        if not isinstance(write, Register | Save) or write.address in self._claim.history:
            return
        moment = write.timeout if isinstance(write, Register) else write.deadline
        if isinstance(moment, datetime) and (why := clocks.mismatch(moment)):
            self._fail(f"{write.address.key!r} is due at {moment}, which has long passed. {why}")

    @context_manager
    def _ending_its_transactions(self, step: StepInfo) -> Iterator[None]:
        outside = [imitation for imitation in self._imitations if not imitation.in_transaction]
        try:
            yield
        finally:
            left_open = [imitation for imitation in outside if imitation.in_transaction]
            for imitation in left_open:
                imitation.reset()
        if left_open:
            raise steps.left_open(step.key, left_open[0].connection.alias)

    @context_manager
    def _as_engine(self) -> Iterator[None]:
        with self._unwatched(), ExitStack() as stack:
            self._committing = True
            stack.callback(setattr, self, "_committing", False)
            for imitation in self._imitations:
                stack.enter_context(imitation.paused())
            yield

    @context_manager
    def _unwatched(self) -> Iterator[None]:
        watching, self._watching = self._watching, False
        try:
            yield
        finally:
            self._watching = watching

    def _watch_statement(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if self._watching and scope.in_body.get() and _WRITES.match(str(sql)):
            self._fail(
                "the body writes to the database outside a step, which every replay would "
                f"repeat. Move this into ctx.step(): {str(sql).strip()[:200]}"
            )
        return execute(sql, *rest)

    def _fail(self, message: str) -> NoReturn:
        self._violation = self._violation or message
        raise _Violation


def _to_be_replayed(claim: Claim, script: Script) -> set[Address]:
    records = claim.history.values()
    reopened = min((record.id for record in records if record.status == Outcome.OPEN), default=None)
    if reopened is not None:
        script.superseded.update(record.id for record in records if record.id > reopened)
    return {at for at, record in claim.history.items() if record.id not in script.superseded}


def _call_stub(stub: Mock, /, *args: Any, **kwargs: Any) -> Any:
    value = stub(*args, **kwargs)
    return wait_for(value) if isinstance(value, Awaitable) else value
