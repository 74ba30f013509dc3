"""What the run did and was told, by its own account. Times are the machine's, in seconds."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tests.chaos.cases import Case


class Sent(NamedTuple):
    """An event that was acknowledged. It committed at some time between the two."""

    side: str
    label: str
    sent_at: float
    acknowledged_at: float


@dataclass
class Entry:
    """A start that was acknowledged."""

    case: Case
    execution: str
    sent_at: float
    acknowledged_at: float
    # When the client saw the cue's record, and the deadline that it had then.
    cue_seen_at: float | None = None
    deadline: float | None = None
    # In the order of sending. Each was acknowledged before the next batch began.
    events: list[Sent] = field(default_factory=list)
    # What starts with the same dedupe key returned.
    repeats: list[str] = field(default_factory=list)


class FaultKind(StrEnum):
    KILL = "kill -9"
    FREEZE = "SIGSTOP past the lease"
    FREEZE_DISPATCHER = "SIGSTOP past the lease, holding the dispatch lock"
    TERMINATE = "SIGTERM"
    KILL_BACKENDS = "Backends killed"
    CRASH = "PostgreSQL crash"
    CUT = "Connections cut"
    PARTITION = "Worker cut off past the lease"
    BLACK_HOLE = "Connections black-holed"
    LOST_ANSWER = "Answer to a commit lost"
    WRONG_CLOCK = "Worker with a wrong clock"
    FAILOVER = "Failover to the standby"


class Fault(NamedTuple):
    kind: FaultKind
    began_at: float
    ended_at: float
    # The worker process that it was aimed at, if any.
    pid: int | None
    # How many executions were running there, or anywhere, as it struck.
    running: int


class Lock(NamedTuple):
    """A row lock that a user's transaction held to its end."""

    action: str
    waited_for: bool


class Ticking(NamedTuple):
    """The schedule was in force between the inner two times, and not outside the outer two."""

    launched_at: float
    declared_at: float
    pausing_at: float
    paused_at: float


@dataclass
class Ledger:
    entries: dict[int, Entry] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    locks: list[Lock] = field(default_factory=list)
    ticking: Ticking | None = None
    # What went wrong in sight of the run itself, such as a worker that exited unasked.
    incidents: list[str] = field(default_factory=list)
