"""Runs one claim in the test's own thread, with the test's stubs, crashes and strictness."""

import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NoReturn
from unittest.mock import Mock
from uuid import UUID

from django.db import connections

from durable_tasks.client import scope
from durable_tasks.exceptions import Cancelled, Suspended
from durable_tasks.replay import steps
from durable_tasks.replay.host import Host
from durable_tasks.replay.run import run
from durable_tasks.replay.step_info import StepInfo
from durable_tasks.states import Status
from durable_tasks.storage import commit, db, workers
from durable_tasks.storage.rows import Address, Claim, Record
from durable_tasks.storage.writes import Answer, Finish, HandBack, Release, Save, Signal, Write
from durable_tasks.testing import autocommit

_WRITES = re.compile(
    r"\s*(WITH\b.*\b)?(INSERT\s+INTO|UPDATE\s+\S+\s+SET|DELETE\s+FROM|MERGE\s+INTO|TRUNCATE)\b",
    re.IGNORECASE | re.DOTALL,
)


@dataclass
class Script:
    """What the test has asked to happen to steps, and which it has seen."""

    stubs: dict[str, Mock] = field(default_factory=dict)
    crashes: list[str] = field(default_factory=list)
    reached: set[str] = field(default_factory=set)
    ran: set[str] = field(default_factory=set)


class _Violation(BaseException):
    """Not an `Exception`, so that the body cannot catch it and the engine does not retry it."""


class KitHost(Host):
    def __init__(self, script: Script, claim: Claim, *, strict: bool) -> None:
        self.connections = [connections[alias] for alias in connections]
        # Stopped by the kit rather than by the body, and to be run again at once.
        self.restarted = False
        self._script = script
        self._claim = claim
        self._strict = strict
        self._unseen = set(claim.history)
        self._recorded = False
        self._violation: str | None = None
        self._thread = threading.get_ident()
        self._from_other_threads: list[Write] = []

    @staticmethod
    def sign_off(worker_id: UUID) -> None:
        if not autocommit.is_aborted(db.connection()):
            workers.deregister(worker_id)

    def run(self) -> None:
        __tracebackhide__ = True
        with ExitStack() as stack:
            for connection in self.connections if self._strict else ():
                stack.enter_context(connection.execute_wrapper(self._watch_statement))
            with suppress(_Violation):
                run(self._claim, self)
        if self._violation:
            raise AssertionError(f"{self._claim.task_name}: {self._violation}")
        if self.restarted:
            commit.commit([HandBack(self._claim)])

    def write(self, write: Write) -> Answer:
        if self._violation:
            return Signal.FENCED
        if threading.get_ident() != self._thread:
            # A report from an async step. Only the test's thread can see the test's transaction.
            self._from_other_threads.append(write)
            return Signal.DONE
        with _as_engine():
            while self._from_other_threads:
                commit.commit([self._from_other_threads.pop(0)])
            answer = commit.commit([write])[0]
        self._recorded |= isinstance(answer, Record)
        return answer

    def write_with(self, work: Callable[[], Save]) -> Answer:
        with _as_engine(), autocommit.committing(db.connection()):
            answer = super().write_with(work)
        self._recorded = True
        return answer

    def release(self, release: Release) -> None:
        if self._strict and isinstance(release, Finish) and release.status is not Status.FAILED:
            self.wants_back(release.claim)
        if not self.restarted:
            self.write(release)

    def wants_back(self, claim: Claim) -> bool:
        if self._strict and self._unseen:
            first = min(self._unseen, key=lambda address: claim.history[address].id)
            self._fail(
                f"a replay did not repeat the {claim.history[first].kind} {first.key!r}. Keys, and "
                "the way through the body, must depend only on arguments and recorded results."
            )
        self.restarted = self._strict and self._recorded
        return self.restarted

    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        script = self._script
        script.ran.add(step.key)
        if step.key in script.stubs:
            script.reached.add(step.key)
            fn = script.stubs[step.key]
        with autocommit.imitate(self.connections):
            value = fn(*args, **kwargs)
        if step.key in script.crashes:
            script.crashes.remove(step.key)
            self.restarted = True
            raise Suspended
        return value

    @contextmanager
    def time_limit(
        self, limit: timedelta, overdue: Callable[[], Release], *, atomic: bool
    ) -> Iterator[None]:
        started = time.monotonic()
        try:
            with _alarm(limit.total_seconds()):
                yield
        except _Alarm:
            raise steps.too_late(limit) from None
        if time.monotonic() - started > limit.total_seconds():
            raise steps.too_late(limit)

    def owns(self, error: BaseException) -> bool:
        # What is left is the test runner's: an interrupt, pytest.fail() and the like.
        engine_s = Exception | SystemExit | Suspended | Cancelled | GeneratorExit
        return not isinstance(error, engine_s) and type(error).__module__ != "asyncio.exceptions"

    def replayed(self, claim: Claim, address: Address, record: Record) -> None:
        self._unseen.discard(address)

    def arguments_changed(self, claim: Claim, address: Address, record: Record) -> None:
        self._fail(
            f"the {record.kind} {address.key!r} was replayed with other arguments than it was "
            "recorded with. Read the time, random values and the database in a step of their own."
        )

    def _watch_statement(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if scope.in_body.get() and _WRITES.match(str(sql)):
            self._fail(
                "the body writes to the database outside a step, which every replay would "
                f"repeat. Move this into ctx.step(): {str(sql).strip()[:200]}"
            )
        return execute(sql, *rest)

    def _fail(self, message: str) -> NoReturn:
        self._violation = self._violation or message
        raise _Violation


@contextmanager
def _as_engine() -> Iterator[None]:
    token = scope.in_body.set(False)
    try:
        yield
    finally:
        scope.in_body.reset(token)


class _Alarm(BaseException):
    pass


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Interrupt the block. A helper thread will not do: it cannot see the test's transaction."""
    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return

    def ring(*_: object) -> None:
        raise _Alarm

    handler = signal.signal(signal.SIGALRM, ring)
    # The test runner may have a timer of its own going.
    remaining, _ = signal.setitimer(signal.ITIMER_REAL, seconds)
    started = time.monotonic()
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if remaining:
            signal.setitimer(
                signal.ITIMER_REAL, max(remaining - (time.monotonic() - started), 0.01)
            )
