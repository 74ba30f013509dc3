"""A run's place in its history: which calls are recorded, and recording those that are not."""

import threading
import time
from typing import NoReturn

from durable_tasks import conf
from durable_tasks.exceptions import Cancelled, ReplayMismatch, Suspended, UsageError
from durable_tasks.replay import announcements
from durable_tasks.replay.host import Host
from durable_tasks.states import Cancellation, Kind, Outcome
from durable_tasks.storage import sizes
from durable_tasks.storage.rows import Address, Claim, Record
from durable_tasks.storage.writes import Answer, HandBack, Release, Save, Signal, Write
from durable_tasks.values.codec import encode
from durable_tasks.values.names import check_name

# User code starts only on a claim that the database vouched for this recently, in seconds.
_FRESH = 0.025


class Journal:
    def __init__(self, claim: Claim, host: Host) -> None:
        self.claim = claim
        self.host = host
        # Set once the claim is gone, after which nothing that the body does counts.
        self.stopped = False
        self.running_step: str | None = None
        self.shields = 0
        self.calls = 0
        # Whether a call has got its outcome in this run, so that what follows is new for sure.
        self.advanced = False
        self._occurrences: dict[str, int] = {}
        # A patch is recorded where the body has already been, so it says nothing of how far it got.
        self._unvisited = {r.id: r for r in claim.history.values() if r.kind != Kind.PATCHED}
        self._last_recorded = max(self._unvisited, default=None)
        self._last_visited = 0
        self._thread = threading.get_ident()
        self._depth = self._atomic_depth()

    @property
    def replaying(self) -> bool:
        """Whether an earlier run got further than this one has so far."""
        return self._last_recorded is not None

    @property
    def cancelled(self) -> bool:
        return self.claim.cancellation == Cancellation.DELIVERED

    def check(self, call: str) -> None:
        """Refuse a call from a place where it could not be replayed."""
        if self.running_step is not None:
            raise UsageError(
                f"{call} was called inside the step {self.running_step!r}. A step is skipped on "
                "replay, so make ctx calls in the body, between steps."
            )
        if threading.get_ident() != self._thread:
            raise UsageError(
                f"{call} was called from another thread. Calls are replayed in order, so make "
                "them in the body's own thread, and use child tasks to work in parallel."
            )
        if self.stopped:
            raise Suspended
        if self._atomic_depth() > self._depth:
            raise UsageError(
                f"{call} was called inside transaction.atomic(), which cannot outlive a "
                "suspension. Open the transaction in a step, or use ctx.using(atomic=True)."
            )

    def next_address(self, key: str) -> Address:
        key = check_name(key, "key", 1000)
        occurrence = self._occurrences[key] = self._occurrences.get(key, 0) + 1
        return Address(key, occurrence)

    def recall(self, address: Address, kind: Kind, digest: str | None = None) -> Record | None:
        """The call's record, which may be open. Raises `Cancelled` if that is its outcome.

        `digest` is the fingerprint of the call's arguments, to compare with the recorded one.
        """
        self.calls += 1
        record = self.claim.history.get(address)
        if record is None:
            self._last_recorded = None
            return None
        self._visit(address, kind, record, digest)
        self._unvisited.pop(record.id, None)
        self._last_visited = record.id
        self.advanced |= record.id == self.claim.just_settled
        if record.id in (self._last_recorded, self.claim.just_settled):
            self._last_recorded = None
        return self._unless_cancelled(record)

    def patched(self, address: Address) -> bool:
        """Whether no earlier run got past this point without asking."""
        if record := self.claim.history.get(address):
            self._visit(address, Kind.PATCHED, record)
            return record.result == "true"
        # A finished record from before the last one replayed is of a call that the code dropped.
        passed = any(
            ahead.id > self._last_visited
            or ahead.status == Outcome.OPEN
            or ahead.id == self.claim.just_settled
            for ahead in self._unvisited.values()
        )
        answer = self.host.write(Save(self.claim, address, Kind.PATCHED, result=encode(not passed)))
        if isinstance(answer, Signal):
            self.stop()
        return answer.result == "true"

    def begin(self, address: Address, kind: Kind) -> None:
        """Go ahead with a call that has no outcome yet, unless the run has to end here."""
        self.host.about_to_record(address, kind)
        if self.host.wants_back(self.claim):
            self.release(HandBack(self.claim))
        if self.calls > conf.get().max_steps:
            raise UsageError(
                f"{address.key!r} would take the history past MAX_STEPS={conf.get().max_steps}. "
                "Use ctx.continue_as_new() in long loops, or hand the work to child tasks."
            )
        if self.claim.history_bytes > conf.get().max_history_bytes:
            self._refuse_to_grow(address)
        if self.claim.cancellation == Cancellation.REQUESTED and not self.shields:
            self._deliver_cancellation(address, kind)

    def record(self, save: Save) -> Record:
        """Replay a call that does not suspend, or else store it."""
        record = self.recall(save.address, save.kind)
        return record or self.submit(save, save.address, save.kind)

    def submit(self, write: Write, address: Address, kind: Kind) -> Record:
        """Make a call whose outcome the database decides."""
        self.begin(address, kind)
        write.cancellable = not self.shields
        answer = self.host.write(write)
        announcements.committed(write, answer)
        return self.accept(answer, address, kind)

    def accept(self, answer: Answer, address: Address, kind: Kind) -> Record:
        if answer is Signal.CANCEL:
            return self._deliver_cancellation(address, kind)
        if answer is Signal.PAST_LIMIT:
            self._refuse_to_grow(address)
        if isinstance(answer, Signal):
            self.stop()
        self.advanced, self._last_recorded = True, None
        self.claim.history_bytes += answer.size
        if kind is Kind.STEP:
            self.claim.crashes = 0
        return self._unless_cancelled(answer)

    def confirm(self, within: float = _FRESH) -> None:
        """Look for a cancel or a takeover, unless the last write has just done so."""
        stale = time.monotonic() - self.claim.confirmed_at > within
        if stale and self.host.write(Write(self.claim)) is Signal.FENCED:
            self.stop()

    def release(self, release: Release) -> NoReturn:
        self.stopped = True
        self.host.release(release)
        raise Suspended

    def stop(self) -> NoReturn:
        self.stopped = True
        raise Suspended

    def _visit(
        self, address: Address, kind: Kind, record: Record, digest: str | None = None
    ) -> None:
        if record.kind != kind:
            raise ReplayMismatch(
                f"The key {address.key!r} (use {address.occurrence}) is recorded as a "
                f"{record.kind} but was replayed as a {kind}. Give the new call another key."
            )
        ran = record.status not in (Outcome.OPEN, Outcome.CANCELLED)
        if ran and digest is not None and digest != record.fingerprint:
            self.host.arguments_changed(self.claim, address, record)
        self.host.replayed(self.claim, address, record)

    def _refuse_to_grow(self, address: Address) -> NoReturn:
        subject = f"At {address.key!r} the history comes to"
        raise UsageError(sizes.history_too_large(subject, self.claim.history_bytes))

    def _deliver_cancellation(self, address: Address, kind: Kind) -> Record:
        answer = self.host.write(Save(self.claim, address, kind, Outcome.CANCELLED))
        return self.accept(answer, address, kind)

    def _unless_cancelled(self, record: Record) -> Record:
        if record.status == Outcome.CANCELLED:
            self.claim.cancellation = Cancellation.DELIVERED
            raise Cancelled(self.claim.cancel_reason)
        return record

    def _atomic_depth(self) -> int:
        return sum([len(connection.atomic_blocks) for connection in self.host.connections])
