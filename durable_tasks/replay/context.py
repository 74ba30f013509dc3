"""`ctx`: everything that a task's body does durably."""

import logging
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn, TypeVar, overload
from uuid import UUID

from durable_tasks.client import emitting
from durable_tasks.client.step_info import encode_report, send_report
from durable_tasks.client.task import Task
from durable_tasks.events.base import Event
from durable_tasks.events.filters import EventFilter
from durable_tasks.exceptions import Cancelled
from durable_tasks.replay import steps, waits
from durable_tasks.replay.branches import race
from durable_tasks.replay.caller import Caller
from durable_tasks.replay.handles import Branch, Mailbox, Timer, WaitHandle
from durable_tasks.replay.journal import Journal
from durable_tasks.replay.logger import ReplayLogger
from durable_tasks.replay.outcomes import TimedOut, Winner
from durable_tasks.states import Kind
from durable_tasks.storage import writes
from durable_tasks.storage.rows import Address, Record
from durable_tasks.values.durations import Duration, to_moment
from durable_tasks.values.raised import context_manager

E = TypeVar("E")
Ev = TypeVar("Ev", bound=Event)

When = Duration | datetime


class Context(Caller):
    """The first argument of a task. Each call is recorded under its key and replays the same."""

    __slots__ = ("_reports", "_task")

    def __init__(self, journal: Journal, task: Task[..., Any]) -> None:
        super().__init__(journal, steps.Policy(task.retry))
        self._task = task
        self._reports = 0

    @property
    def execution_id(self) -> UUID:
        return self._journal.claim.execution_id

    @property
    def created_at(self) -> datetime:
        return self._journal.claim.created_at

    @property
    def attempt(self) -> int:
        """The body's attempt, from 1. Steps count their own."""
        return self._journal.claim.attempt

    @property
    def logger(self) -> logging.LoggerAdapter[logging.Logger]:
        """The logger of the task's module, silent while replaying what is already recorded."""
        return ReplayLogger(self._task.func.__module__, self._journal)

    def now(self, key: str = "now") -> datetime:
        """The database's time when the body first came here."""
        self._journal.check("ctx.now()")
        return self._record(key, Kind.NOW)[1].created_at

    def sleep(self, key: str, until: When) -> None:
        """Suspend for a duration or until a time."""
        self._journal.check("ctx.sleep()")
        moment = to_moment(until, "ctx.sleep()'s duration")
        waits.wait(self._journal, self._journal.next_address(key), Kind.SLEEP, [], 1, moment)

    def timer(self, key: str, at: When) -> Timer:
        """A branch that fires after a duration from now, or at a time."""
        self._journal.check("ctx.timer()")
        moment = to_moment(at, "ctx.timer()'s duration")
        address, record = self._record(key, Kind.TIMER, deadline=moment)
        assert record.deadline
        return Timer(self._journal, address, record.deadline)

    def emit(self, key: str, event: Event) -> None:
        """Emit an event, exactly once."""
        self._journal.check("ctx.emit()")
        self._record(key, Kind.EMIT, event=emitting.prepare(event))

    def subscribe(self, key: str, filter: EventFilter[Ev] | type[Ev]) -> WaitHandle[Ev]:
        """Start listening now, without suspending, and keep the first match."""
        return WaitHandle(self._journal, *self._subscribe(key, Kind.SUBSCRIBE, filter))

    def listen(self, key: str, filter: EventFilter[Ev] | type[Ev]) -> Mailbox[Ev]:
        """Start listening now, without suspending, and keep every match in order."""
        return Mailbox(self._journal, *self._subscribe(key, Kind.LISTEN, filter))

    def wait_for_event(
        self, key: str, filter: EventFilter[Ev] | type[Ev], timeout: When | None = None
    ) -> Ev:
        """Subscribe and wait in one. Raises `WaitTimeout`."""
        journal = self._journal
        journal.check("ctx.wait_for_event()")
        checked = waits.read_filter(filter, "ctx.wait_for_event()")
        moment = waits.read_timeout(timeout)
        address = journal.next_address(key)
        branch = writes.Branch(address.key, Kind.WAIT, address, waits.interest_in(checked))
        entrants = [waits.Entrant(branch, checked)]
        event: Ev = waits.wait(journal, address, Kind.WAIT, entrants, 1, moment).only()
        return event

    @overload
    def wait_for_any(
        self, key: str, /, *, timeout: None = None, **branches: Branch[E] | type[E]
    ) -> Winner[E]: ...
    @overload
    def wait_for_any(
        self, key: str, /, *, timeout: When | None, **branches: Branch[E] | type[E]
    ) -> Winner[E] | TimedOut: ...
    def wait_for_any(
        self, key: str, /, *, timeout: When | None = None, **branches: object
    ) -> Winner[Any] | TimedOut:
        """Race the branches against each other and the timeout. Exactly one wins, for good."""
        arrivals = race(self._journal, Kind.RACE, key, 1, timeout, branches)
        return TimedOut() if arrivals.timed_out else Winner(*arrivals.events().popitem())

    def wait_for_all(
        self, key: str, /, *, timeout: When | None = None, **branches: Branch[E] | type[E]
    ) -> dict[str, E]:
        """What each branch brings, in the order of arrival. Raises `WaitTimeout`."""
        arrivals = race(self._journal, Kind.WAIT_FOR_ALL, key, len(branches), timeout, branches)
        return arrivals.or_timeout().events()

    def wait_for_some(
        self, key: str, n: int, /, *, timeout: When | None = None, **branches: Branch[E] | type[E]
    ) -> dict[str, E]:
        """The first `n` to arrive. The others lose as in a race. Raises `WaitTimeout`."""
        arrivals = race(self._journal, Kind.WAIT_FOR_SOME, key, n, timeout, branches)
        return arrivals.or_timeout().events()

    def patched(self, key: str) -> bool:
        """False for an execution that passed this point under older code, else True."""
        self._journal.check("ctx.patched()")
        return self._journal.patched(self._journal.next_address(key))

    def report(self, /, **fields: Any) -> None:
        """Merge these fields into the progress that `handle.progress()` returns."""
        journal = self._journal
        journal.check("ctx.report()")
        encoded = encode_report(fields)
        self._reports += 1
        if not journal.replaying:
            position = (journal.claim.continuation, journal.calls, self._reports)
            report = writes.Report(journal.claim, encoded, position, is_new=journal.advanced)
            if send_report(journal.host.write, report) is writes.Signal.FENCED:
                journal.stop()

    @context_manager
    def shield(self) -> Iterator[None]:
        """Put off `Cancelled` until the first call after this block."""
        self._journal.check("ctx.shield()")
        self._journal.shields += 1
        try:
            yield
        finally:
            self._journal.shields -= 1

    def continue_as_new(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        """Run the body again with these arguments and an empty history."""
        journal = self._journal
        journal.check("ctx.continue_as_new()")
        arguments = self._task._encode(args, kwargs)
        # No key of the user's is empty.
        address = Address("", 1)
        if journal.cancelled:
            if address in journal.claim.history:
                journal.recall(address, Kind.CONTINUE)
            # An empty history would forget that it was cancelled.
            raise Cancelled(journal.claim.cancel_reason)
        journal.record(writes.Save(journal.claim, address, Kind.CONTINUE))
        journal.release(writes.Continue(journal.claim, arguments))

    def _record(self, key: str, kind: Kind, **details: Any) -> tuple[Address, Record]:
        journal = self._journal
        address = journal.next_address(key)
        return address, journal.record(writes.Save(journal.claim, address, kind, **details))

    def _subscribe(self, key: str, kind: Kind, filter_: object) -> tuple[Address, EventFilter[Any]]:
        self._journal.check(f"ctx.{kind}()")
        checked = waits.read_filter(filter_, f"ctx.{kind}()")
        interest = waits.interest_in(checked)
        address, record = self._record(key, kind, interest=interest, fingerprint=checked.name)
        waits.check_same_event(address.key, record.fingerprint, checked.name)
        return address, checked
