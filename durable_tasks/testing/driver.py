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
from durable_tasks.exceptions import AttemptEnded, Cancelled, Suspended
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import (
    BackOff,
    Command,
    Confirm,
    EndRun,
    Finish,
    HandBack,
    Register,
    Reply,
    Report,
    Save,
    SaveStep,
)
from durable_tasks.protocol.records import Record
from durable_tasks.replay import announcements, step_loop
from durable_tasks.replay.core import steps
from durable_tasks.replay.core.calls import Call
from durable_tasks.replay.driver import Driver
from durable_tasks.replay.run import run
from durable_tasks.replay.side.host import Host
from durable_tasks.states import Status
from durable_tasks.storage.postgres import db
from durable_tasks.storage.runs import commit
from durable_tasks.testing import clocks
from durable_tasks.testing.alarm import Alarm, Interrupted
from durable_tasks.testing.autocommit import Autocommit
from durable_tasks.testing.host import KitHost
from durable_tasks.testing.leftovers import Leftovers
from durable_tasks.testing.limits import Limits, Tally
from durable_tasks.testing.script import Script
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.raised import context_manager, leaves

_WRITES = re.compile(
    r"\s*(WITH\b.*\b)?(INSERT\s+INTO|UPDATE\s+\S+\s+SET|DELETE\s+FROM|MERGE\s+INTO|TRUNCATE)\b",
    re.IGNORECASE | re.DOTALL,
)


class _Violation(BaseException):
    """Not an `Exception`, so that the body cannot catch it and the engine does not retry it."""


class KitDriver(Driver):
    def __init__(
        self,
        script: Script,
        claim: Claim,
        *,
        strict: bool,
        tally: Tally | None = None,
        dispatch: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(claim, [connections[alias] for alias in connections])
        self._imitations = [Autocommit(c) for c in self.connections if c.in_atomic_block]
        self._script = script
        self._tally = tally or Tally(Limits())
        self._strict = strict
        self._recorded = False
        # Stopped by the kit rather than by the body, and to be run again at once.
        self._restarted = False
        self._violation: str | None = None
        self._held_reports: list[Report] = []
        self._watching = True
        self._committing = False
        self._dispatch = dispatch
        self._thread = threading.get_ident()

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
            stack.callback(self._abandon)
            with suppress(_Violation):
                run(self)
        if complaint := self._violation or self._tally.run(self.claim, restarted=self._restarted):
            raise AssertionError(f"{self.claim.task_name}: {complaint}")
        if self._restarted:
            commit.commit([*self._held_reports, HandBack(self.claim)])

    def execute(self, command: Command) -> Record | Reply:
        if self._violation:
            return Reply.FENCED
        if isinstance(command, Report) and not self._can_commit():
            self._held_reports.append(command)
            return Reply.DONE
        self._note_failure(
            command.step if isinstance(command, BackOff) and command.step else command
        )
        with self._as_engine():
            self._check_deadline(command)
            self._send_held_reports()
            return self._counted(commit.commit([command])[0])

    def make_host(self) -> Host:
        return KitHost(self)

    def catch_up(self) -> None:
        if self._can_commit():
            with self._as_engine():
                has_news = self._dispatch()
            self.execute(Confirm(self.claim))
            if self.side and (has_news or self.replay.owes_cancel or self.claim.is_lost):
                self.side.hear_news()

    def execute_with(self, work: Callable[[], Save]) -> Record | Reply:
        # A dedupe key's start is the engine's own write, though it is made from the body.
        with self._unwatched():
            reply = super().execute_with(work)
        with self._as_engine():
            self._send_held_reports()
        return self._counted(reply)

    def end_run(self, end: EndRun) -> None:
        if self._strict and isinstance(end, Finish) and end.status is not Status.FAILED:
            self.wants_back()
        if not self._restarted:
            for imitation in self._imitations:
                imitation.reset()
            announcements.committed(end, self.execute(end))

    def begin(self) -> bool:
        began, records = super().begin(), self.claim.history.values()
        if reopened := min((record.id for record in records if record.is_open), default=None):
            self._script.superseded.update(record.id for record in records if record.id > reopened)
        return began

    def wants_back(self) -> bool:
        unvisited = self.replay.unvisited.items() if self._strict else ()
        if missed := [
            (r.id, r.kind, at.key) for at, r in unvisited if r.id not in self._script.superseded
        ]:
            _, kind, key = min(missed)
            self._fail(
                f"a replay did not repeat the {kind} {key!r}. Keys, and "
                "the way through the body, must depend only on arguments and recorded results."
            )
        # A restart would run an attempt that is under way a second time.
        is_attempting = bool(self.side and self.side.is_attempting)
        self._restarted |= self._strict and self._recorded and not is_attempting
        return self._restarted

    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        script = self._script
        script.ran.add(step.key)
        if step.key in script.stubs:
            script.reached.add(step.key)
            fn = partial(_call_stub, script.stubs[step.key])
        with self._ending_its_transactions(step):
            value = fn(*args, **kwargs)
        self._crash_if_asked(step)
        return value

    def takes_the_loop(self, step: StepInfo) -> bool:
        return step.key not in self._script.stubs

    async def await_step(self, step: StepInfo, awaitable: Awaitable[Any]) -> Any:
        self._script.ran.add(step.key)
        value = await awaitable
        self._crash_if_asked(step)
        return value

    def _crash_if_asked(self, step: StepInfo) -> None:
        if step.key in self._script.crashes:
            self._script.crashes.remove(step.key)
            self._restarted = True
            self._abandon()
            raise Suspended

    def _abandon(self) -> None:
        if self.side:
            self.side.abandon()

    @context_manager
    def time_limit(self, limit: timedelta, overdue: Callable[[], None]) -> Iterator[None]:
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
        return not all(
            isinstance(each, engine_s | CancelledError | AttemptEnded) for each in leaves(error)
        )

    def arguments_changed(self, call: Call, record: Record) -> None:
        self._fail(
            f"the {record.kind} {call.address.key!r} was replayed with other arguments than it was "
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

    def _counted(self, reply: Record | Reply) -> Record | Reply:
        if isinstance(reply, Record) and not reply.is_open:
            self._recorded = True
            if complaint := self._tally.call(self.claim):
                self._fail(complaint)
        return reply

    def _note_failure(self, command: Command) -> None:
        if isinstance(command, SaveStep) and (error := command.record.failure):
            where = f"step {command.address.key!r}"
        elif isinstance(command, BackOff | Finish) and command.error:
            where, error = "the body", ErrorInfo.loads(command.error)
        else:
            return
        self._script.failures.append(f"{self.claim.task_name}, {where}:\n{error.traceback}")

    def _check_deadline(self, command: Command) -> None:
        if not isinstance(command, Register | Save) or command.address in self.claim.history:
            return
        moment = command.timeout if isinstance(command, Register) else command.due
        if isinstance(moment, datetime) and (why := clocks.mismatch(moment)):
            self._fail(f"{command.address.key!r} is due at {moment}, which has long passed. {why}")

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


def _call_stub(stub: Mock, /, *args: Any, **kwargs: Any) -> Any:
    value = stub(*args, **kwargs)
    return step_loop.wait_for(value) if isinstance(value, Awaitable) else value
