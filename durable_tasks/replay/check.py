"""Replaying live executions against the present code, to see what a deploy would break.

Only what the history covers is run: no step, and no code past the last recorded call. A new
step is taken to succeed if the body does not use its result. Any other new call ends the check.
"""

import dis
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple, NoReturn
from uuid import UUID

from django.db import connections

from durable_tasks import conf
from durable_tasks.client import registry
from durable_tasks.events.base import event_class
from durable_tasks.exceptions import DurableTaskError, ReplayMismatch
from durable_tasks.protocol import sizes
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import BackOff, Command, EndRun, Finish, Reply, Save
from durable_tasks.protocol.parts import Address
from durable_tasks.protocol.records import Record, StepRecord, SubscribeRecord
from durable_tasks.replay.core.calls import Call, PatchCall
from durable_tasks.replay.core.steps import StepCall
from durable_tasks.replay.core.waits import WaitCall
from durable_tasks.replay.driver import Driver
from durable_tasks.replay.run import run
from durable_tasks.replay.side.host import Host
from durable_tasks.states import Cancellation
from durable_tasks.storage.runs import histories, snapshots
from durable_tasks.values.codec import decode_arguments, encode
from durable_tasks.values.errors import ErrorInfo

PAGE = 100
_NAMES_SHOWN = 5
# Each costs another replay.
_NEW_STEPS_PASSED = 20

# Middleware runs as on any replay, since a body may need its tenant. Tracing asks this.
under_way = ContextVar("durable_tasks.checking_replay", default=False)


class Finding(NamedTuple):
    task_name: str
    key: str
    message: str
    # False for a change that the execution goes on through, but that deserves a look.
    breaks: bool = True
    # True if some of the history lies beyond the point that the check could get to.
    unchecked: bool = False


def check_live() -> Iterator[tuple[UUID, Finding | None]]:
    """Each live execution, with what would go wrong in it."""
    after = UUID(int=0)
    while True:
        with snapshots.live_page(after, PAGE) as claims:
            branches = snapshots.open_branches(claims)
            found = [
                (c.execution_id, _check(c, branches) if c.is_loaded else _check_large(c))
                for c in claims
            ]
        if not found:
            return
        after = found[-1][0]
        yield from found


def _check_large(claim: Claim) -> Finding | None:
    """On a copy, so that only one large history is in memory at a time."""
    (size,) = histories.measure([claim])
    if size > conf.get().max_history_bytes:
        return Finding(claim.task_name, "", sizes.history_too_large("Its history has", size))
    histories.complete(claim := copy(claim))
    return _check(claim, snapshots.open_branches([claim]))


def _check(claim: Claim, branches: Mapping[int, list[str]]) -> Finding | None:
    try:
        task = registry.get(claim.task_name)
    except DurableTaskError as error:
        return Finding(
            claim.task_name, "", f"{error} If it has moved, pin its old name with name=."
        )
    try:
        args, kwargs = decode_arguments(claim.arguments)
        task._signature.bind(None, *args, **kwargs)
    except (DurableTaskError, TypeError) as error:
        return Finding(claim.task_name, "", f"Its stored arguments do not fit: {error}")
    if claim.cancellation == Cancellation.REQUESTED:
        claim.cancellation = None
    cancellation, first = claim.cancellation, None
    while True:
        driver = _CheckDriver(claim, branches)
        if driver.ahead():
            token = under_way.set(True)
            try:
                with snapshots.savepoint(), suppress(_Over):
                    run(driver)
            finally:
                under_way.reset(token)
        found = driver.finding
        if driver.new_step is None:
            return found if found and (found.breaks or found.unchecked) else first or found
        first = first or found
        # Again, as the replay after that step. Ids below zero mark the records that are assumed.
        claim.cancellation = cancellation
        claim.history[driver.new_step] = StepRecord.new(id=-len(claim.history), result=encode(None))


def _result_is_dropped() -> bool:
    """Whether the `ctx` call that is under way is a statement of its own in the user's code."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("durable_tasks."):
        frame = frame.f_back
    return frame is not None and _drops_value(frame.f_code, frame.f_lasti)


@lru_cache(maxsize=256)
def _drops_value(code: CodeType, offset: int) -> bool:
    return any(
        call.offset <= offset < then.offset and then.opname == "POP_TOP"
        for call, then in pairwise(dis.get_instructions(code))
    )


def _read_stored_value(record: Record) -> None:
    """The body is not let past its last record, so this reads it in the body's place."""
    if isinstance(record, SubscribeRecord) and record.event_name:
        event_class(record.event_name)
    record.value()


def _some_of(names: set[str]) -> str:
    shown = ", ".join(map(repr, sorted(names)[:_NAMES_SHOWN]))
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN} more"


class _Over(BaseException):
    pass


class _CheckDriver(Driver):
    """It ends the run at the first call that has no outcome, so it carries out no command."""

    def __init__(self, claim: Claim, branches: Mapping[int, list[str]]) -> None:
        super().__init__(claim, [connections[alias] for alias in connections])
        self.finding: Finding | None = None
        self.new_step: Address | None = None
        self._may_pass = sum(r.id < 0 for r in claim.history.values()) < _NEW_STEPS_PASSED
        # A call that an earlier deploy added has a later id than the wait that follows it.
        ahead = self.ahead().values()
        self._last = max([r.id for r in ahead if r.is_open] or [r.id for r in ahead], default=0)
        self._branches = branches
        self._key = ""
        self._over = False

    def ahead(self) -> dict[Address, Record]:
        return {at: record for at, record in self.replay.ahead().items() if record.id > 0}

    def start(self, call: Call) -> None:
        if self._over:
            self._end()
        self._key = call.address.key
        try:
            super().start(call)
        except ReplayMismatch as mismatch:
            self._key = mismatch._key
            raise
        if isinstance(call, PatchCall):
            return
        if call.record is None:
            self._end_at_new_call(call)
        if call.record.is_open:
            self._end_at_latest_call(self._changed_branches(call, call.record))
        if call.record.id == self._last:
            try:
                _read_stored_value(call.record)
            except DurableTaskError as error:
                self._end(f"{type(error).__name__}: {error}")
            self._end_at_latest_call()

    def execute(self, command: Command) -> Record | Reply:
        return command.record if isinstance(command, Save) else Reply.DONE

    def make_host(self) -> Host:
        raise NotImplementedError

    def end_run(self, end: EndRun) -> None:
        if isinstance(end, Finish | BackOff) and end.error:
            error = ErrorInfo.loads(end.error)
            self._note(f"{error.type}: {error.message}")
        elif self.ahead():
            self._note(f"The body now ends before {self._next_recorded()}.", breaks=False)

    def arguments_changed(self, call: Call, record: Record) -> None:
        if record.id > 0:
            self._end(f"The {record.kind} gets other arguments than it was recorded with.")

    def owns(self, error: BaseException) -> bool:
        return isinstance(error, _Over | KeyboardInterrupt)

    def _end_at_new_call(self, call: Call) -> NoReturn:
        message = (
            f"The code makes a new {call.kind.KIND} call here, before {self._next_recorded()}. It "
            "would happen on the next resume; use ctx.patched() if it must not."
        )
        if isinstance(call, StepCall) and self._may_pass and _result_is_dropped():
            self.new_step = call.address
            self._end(message, breaks=False)
        self._end(f"{message} The check cannot see past it.", breaks=False, unchecked=True)

    def _end_at_latest_call(self, message: str = "") -> NoReturn:
        """That is the end of the history, unless a deploy has put this call above older ones."""
        beyond = [at.key for at in self.ahead()]
        if beyond:
            message += (
                f" The code has dropped the recorded call {beyond[0]!r}, or makes it after this "
                "one, where the check cannot see."
            )
        self._end(message.strip(), breaks=False, unchecked=bool(beyond))

    def _changed_branches(self, call: Call, record: Record) -> str:
        # Not there if the race has been removed since its history was read.
        before = self._branches.get(record.id)
        if before is None or not isinstance(call, WaitCall):
            return ""
        old, new = set(before), {branch.name for branch in call.branches}
        changes = [
            f"{verb} {_some_of(names)}"
            for verb, names in (("gain", new - old), ("lose", old - new))
            if names
        ]
        return f"The open race would {' and '.join(changes)}." if changes else ""

    def _next_recorded(self) -> str:
        if not (ahead := self.ahead()):
            return "its end"
        address = min(ahead, key=lambda at: ahead[at].id)
        return f"the recorded {ahead[address].kind} {address.key!r}"

    def _note(self, message: str, *, breaks: bool = True, unchecked: bool = False) -> None:
        if not self._over:
            self.finding = Finding(self.claim.task_name, self._key, message, breaks, unchecked)

    def _end(self, message: str = "", *, breaks: bool = True, unchecked: bool = False) -> NoReturn:
        if message:
            self._note(message, breaks=breaks, unchecked=unchecked)
        self._over = True
        raise _Over
