"""Replaying live executions against the present code, to see what a deploy would break.

Only what the history covers is run: no step, and no code past the last recorded call. A new
step is taken to succeed if the body does not use its result. Any other new call ends the check.
"""

import dis
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from copy import copy
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple, NoReturn
from uuid import UUID

from django.db import connections

from durable_tasks import conf
from durable_tasks.client import registry
from durable_tasks.client.step_info import StepInfo
from durable_tasks.events.base import event_class
from durable_tasks.exceptions import DurableTaskError
from durable_tasks.replay.host import Host
from durable_tasks.replay.run import run
from durable_tasks.replay.waits import read_arrivals
from durable_tasks.states import Cancellation, Kind, Outcome
from durable_tasks.storage import sizes
from durable_tasks.storage.rows import Address, Claim, Record
from durable_tasks.storage.runs import histories, snapshots
from durable_tasks.storage.waits.changes import is_race
from durable_tasks.storage.writes import (
    Answer,
    BackOff,
    Finish,
    Register,
    Release,
    Save,
    Signal,
    Write,
)
from durable_tasks.values.codec import decode, decode_arguments, encode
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
        host = _Rehearsal(claim, branches)
        if host.ahead:
            token = under_way.set(True)
            try:
                with snapshots.savepoint(), suppress(_Over):
                    run(claim, host)
            finally:
                under_way.reset(token)
        found = host.finding
        if host.new_step is None:
            return found if found and (found.breaks or found.unchecked) else first or found
        first = first or found
        # Again, as the replay after that step. Ids below zero mark the records that are assumed.
        claim.cancellation = cancellation
        claim.history[host.new_step] = _unstored(
            claim, -len(claim.history), Kind.STEP, Outcome.SUCCEEDED, encode(None)
        )


def _unstored(claim: Claim, id_: int, kind: Kind, status: Outcome, result: str | None) -> Record:
    return Record(id_, kind, status, result, None, 0, "", claim.claimed_at, None)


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
    if record.kind in (Kind.SUBSCRIBE, Kind.LISTEN) and record.fingerprint:
        event_class(record.fingerprint)
    elif record.result and record.kind in (Kind.STEP, Kind.CHILD, Kind.MAP):
        decode(record.result)
    elif record.result:
        read_arrivals(record.result, {})


def _some_of(names: set[str]) -> str:
    shown = ", ".join(map(repr, sorted(names)[:_NAMES_SHOWN]))
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN} more"


class _Over(BaseException):
    pass


class _Rehearsal(Host):
    def __init__(self, claim: Claim, branches: Mapping[int, list[str]]) -> None:
        self.connections = [connections[alias] for alias in connections]
        self.finding: Finding | None = None
        self.new_step: Address | None = None
        stored = {at: r for at, r in claim.history.items() if r.id > 0}
        self.ahead = {at: r for at, r in stored.items() if r.kind != Kind.PATCHED}
        self._may_pass = len(claim.history) - len(stored) < _NEW_STEPS_PASSED
        # A call that an earlier deploy added has a later id than the wait that follows it.
        still_open = [r.id for r in self.ahead.values() if r.status == Outcome.OPEN]
        self._last = max(still_open or [r.id for r in self.ahead.values()], default=0)
        self._branches = branches
        self._claim = claim
        self._key = ""
        self._over = False

    def replayed(self, claim: Claim, address: Address, record: Record) -> None:
        self._key = address.key
        self.ahead.pop(address, None)
        if record.id == self._last and record.status != Outcome.OPEN:
            try:
                _read_stored_value(record)
            except DurableTaskError as error:
                self._end(f"{type(error).__name__}: {error}")
            self._end_at_latest_call()

    def wants_back(self, claim: Claim) -> bool:
        return False

    def about_to_record(self, address: Address, kind: Kind) -> None:
        if self._over:
            self._end()
        if address in self._claim.history:
            if not is_race(kind):
                self._end_at_latest_call()
            return  # To see its branches in `write`.
        self._key = address.key
        message = (
            f"The code makes a new {kind} call here, before {self._next_recorded()}. It would "
            "happen on the next resume; use ctx.patched() if it must not."
        )
        if kind is Kind.STEP and self._may_pass and _result_is_dropped():
            self.new_step = address
            self._end(message, breaks=False)
        self._end(f"{message} The check cannot see past it.", breaks=False, unchecked=True)

    def write(self, write: Write) -> Answer:
        if isinstance(write, Register):
            self._end_at_latest_call(self._changed_branches(write))
        if isinstance(write, Save) and write.kind is Kind.PATCHED:
            return _unstored(self._claim, 0, write.kind, write.status, write.result)
        return Signal.DONE

    def release(self, release: Release) -> None:
        if isinstance(release, Finish | BackOff) and release.error:
            error = ErrorInfo.loads(release.error)
            if error.type == "ReplayMismatch" and (
                named := re.search(r"key '(.*?)' ", error.message)
            ):
                self._key = named[1]
            self._note(f"{error.type}: {error.message}")
        elif self.ahead:
            self._note(f"The body now ends before {self._next_recorded()}.", breaks=False)

    def arguments_changed(self, claim: Claim, address: Address, record: Record) -> None:
        if record.id > 0:
            self._key = address.key
            self._end(f"The {record.kind} gets other arguments than it was recorded with.")

    def call_step(self, step: StepInfo, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._end()

    def time_limit(
        self, limit: timedelta, overdue: Callable[[], Release]
    ) -> AbstractContextManager[None]:
        return nullcontext()

    def owns(self, error: BaseException) -> bool:
        return isinstance(error, _Over | KeyboardInterrupt)

    def _end_at_latest_call(self, message: str = "") -> NoReturn:
        """That is the end of the history, unless a deploy has put this call above older ones."""
        beyond = [
            at.key
            for at, record in self.ahead.items()
            if record.kind != Kind.EVENT and not at.branch
        ]
        if beyond:
            message += (
                f" The code has dropped the recorded call {beyond[0]!r}, or makes it after this "
                "one, where the check cannot see."
            )
        self._end(message.strip(), breaks=False, unchecked=bool(beyond))

    def _changed_branches(self, race: Register) -> str:
        # Not there if the race has been settled or removed since its history was read.
        before = self._branches.get(self._claim.history[race.address].id)
        if before is None:
            return ""
        old, new = set(before), {branch.name for branch in race.branches}
        changes = [
            f"{verb} {_some_of(names)}"
            for verb, names in (("gain", new - old), ("lose", old - new))
            if names
        ]
        return f"The open race would {' and '.join(changes)}." if changes else ""

    def _next_recorded(self) -> str:
        if not self.ahead:
            return "its end"
        address = min(self.ahead, key=lambda at: self.ahead[at].id)
        return f"the recorded {self.ahead[address].kind} {address.key!r}"

    def _note(self, message: str, *, breaks: bool = True, unchecked: bool = False) -> None:
        if not self._over:
            self.finding = Finding(self._claim.task_name, self._key, message, breaks, unchecked)

    def _end(self, message: str = "", *, breaks: bool = True, unchecked: bool = False) -> NoReturn:
        if message:
            self._note(message, breaks=breaks, unchecked=unchecked)
        self._over = True
        raise _Over
