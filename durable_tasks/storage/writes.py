"""The writes that a run can ask for, and the answers it can get. `commit` applies them."""

import enum
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from durable_tasks.states import Kind, Outcome, Status
from durable_tasks.storage.postgres.clock import Moment
from durable_tasks.storage.rows import Address, Claim, Interest, NewEvent, NewExecution, Record
from durable_tasks.storage.sizes import ROW


class Signal(enum.Enum):
    """An answer that is not a record."""

    DONE = enum.auto()
    SUSPENDED = enum.auto()
    # The claim is no longer this run's. Nothing was written.
    FENCED = enum.auto()
    # The call has to raise `Cancelled` instead. Nothing was written.
    CANCEL = enum.auto()
    # It would take the history or the progress past its limit. Nothing was written.
    PAST_LIMIT = enum.auto()
    # These two are for the writer, which tries again: later, or apart from the shared batches.
    LOCKED = enum.auto()
    LARGE = enum.auto()


Answer = Record | Signal


@dataclass(slots=True, eq=False)
class Write:
    """On its own it writes nothing, and only asks whether the claim still holds."""

    claim: Claim
    _: KW_ONLY
    cancellable: bool = False

    @property
    def size(self) -> int:
        """About how many bytes it sends."""
        return 0


@dataclass(slots=True, eq=False)
class Load(Write):
    """Fetch the arguments and the history of a claim that came without them."""


@dataclass(slots=True, eq=False)
class Save(Write):
    """Record a call that does not suspend, together with whatever it brings about."""

    address: Address
    kind: Kind
    status: Outcome = Outcome.SUCCEEDED
    result: str | None = None
    error: str | None = None
    attempts: int = 0
    fingerprint: str = ""
    elapsed: float = 0
    deadline: Moment | None = None
    # These happen exactly once: when the record is first written.
    interest: Interest | None = None
    event: NewEvent | None = None
    children: Sequence[NewExecution] = ()
    cancel_child: tuple[UUID, str, bool] | None = None

    @property
    def size(self) -> int:
        size = len(self.result or self.error or "")
        if self.event:
            size += len(self.event.payload)
        if self.interest:
            size += len(self.interest.conditions) + sum(child.size for child in self.children)
        return size


class Branch(NamedTuple):
    """One thing that a wait waits for."""

    name: str
    # The call that made it, or `Kind.WAIT` for one that the wait subscribes itself.
    kind: Kind
    source: Address
    interest: Interest | None = None
    fires_at: datetime | None = None


@dataclass(slots=True, eq=False)
class Register(Write):
    """Wait for the first `needed` of these branches. A sleep is a timeout and no branches."""

    address: Address
    kind: Kind
    branches: Sequence[Branch]
    needed: int
    timeout: Moment | None

    @property
    def size(self) -> int:
        return sum(ROW + len(b.interest.conditions if b.interest else "") for b in self.branches)


@dataclass(slots=True, eq=False)
class Report(Write):
    fields: dict[str, str]
    # How far into the body it was made. Unless it `is_new`, a replay may be repeating it.
    position: tuple[int, ...]
    is_new: bool

    @property
    def size(self) -> int:
        return sum(len(name) + len(value) for name, value in self.fields.items())


@dataclass(slots=True, eq=False)
class FlagChangedArguments(Write):
    record_id: int


@dataclass(slots=True, eq=False)
class Release(Write):
    """A write that gives up the claim, so the run need not wait for its answer."""


@dataclass(slots=True, eq=False)
class Finish(Release):
    status: Status
    result: str | None = None
    error: str | None = None
    failed_step_id: int | None = None

    @property
    def size(self) -> int:
        return len(self.result or self.error or "")


@dataclass(slots=True, eq=False)
class BackOff(Release):
    """Try again later, after a failed attempt of `step`, or of the body with `error`."""

    delay: timedelta
    step: Save | None = None
    error: str | None = None
    shielded: bool = False

    @property
    def size(self) -> int:
        return self.step.size if self.step else len(self.error or "")


@dataclass(slots=True, eq=False)
class HandBack(Release):
    """Leave the execution for the next claim, at no cost in attempts."""

    started: bool = True
    crashed: bool = False


@dataclass(slots=True, eq=False)
class Continue(Release):
    arguments: str

    @property
    def size(self) -> int:
        return len(self.arguments)
