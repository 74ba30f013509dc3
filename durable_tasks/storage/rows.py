"""The plain values that pass between `storage` and the layers above it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self
from uuid import UUID

from durable_tasks.signals import ExecutionInfo
from durable_tasks.storage import sizes
from durable_tasks.storage.postgres import db
from durable_tasks.storage.postgres.clock import Moment


class Address(NamedTuple):
    """Where a record is in one continuation of one execution. `Step` explains the parts."""

    key: str
    occurrence: int
    branch: str = ""
    ordinal: int = 0


class Record(NamedTuple):
    """What a replay needs to know of a recorded call."""

    id: int
    kind: str
    status: str
    result: str | None
    error: str | None
    attempts: int
    fingerprint: str
    created_at: datetime
    deadline: datetime | None

    @property
    def size(self) -> int:
        return len(self.result or "") + len(self.error or "")


@dataclass(slots=True, eq=False)
class Claim:
    """The right to run an execution, which lasts while its row holds `token`."""

    execution_id: UUID
    task_name: str
    queue: str
    arguments: str
    created_at: datetime
    attempt: int
    crashes: int
    continuation: int
    cancellation: str | None
    cancel_reason: str
    parent_id: UUID | None
    captured: str | None
    limit_group: str | None
    rate_group: str | None
    debounced: bool
    # False while its arguments or its history, being large, are still to be loaded.
    is_loaded: bool
    is_first: bool
    claimed_at: datetime
    token: int
    # When the database last vouched for it, on this process's monotonic clock.
    confirmed_at: float
    history: dict[Address, Record] = field(default_factory=dict)
    # The bytes of the results and errors in its history, with those that this run has added.
    history_bytes: int = 0
    # The limit under which it was let into `limit_group`.
    limit: int | None = None
    # The record that got its outcome with this claim, and that no run has seen yet.
    just_settled: int | None = None

    @property
    def info(self) -> ExecutionInfo:
        id_, name, queue = self.execution_id, self.task_name, self.queue
        return ExecutionInfo(id_, name, queue, self.created_at, self.attempt, self.parent_id)

    def locate(self, address: Address) -> dict[str, Any]:
        """The columns that identify a record or a subscription."""
        return {
            "execution_id": self.execution_id,
            "continuation": self.continuation,
            "key": address.key,
            "occurrence": address.occurrence,
            "branch": address.branch,
            "ordinal": address.ordinal,
        }


class OpenWait(NamedTuple):
    """A sleep or a single wait that a claimed execution stopped at."""

    claim: Claim
    address: Address
    detail: dict[str, Any]


ADDRESS = "execution_id, continuation, key, occurrence, branch"
ADDRESS_COLUMNS = (
    "execution_id uuid, continuation int, key text, occurrence int, branch text, ordinal int"
)


def at_address(table: str) -> str:
    """The condition that a row of `table` has the address in `given`, ordinal aside."""
    owner, *rest = ADDRESS.split(", ")
    same = [db.by_key(f"{table}.{owner}", f"given.{owner}")]
    return " AND ".join(same + [f"{table}.{column} = given.{column}" for column in rest])


def step_at(alias: str, ordinal: str = "given.ordinal") -> str:
    """A FROM item for the record at the address in `given`."""
    condition = f"{at_address(alias)} AND {alias}.ordinal = {ordinal}"
    return db.lookup("durable_tasks_step", alias, condition)


class Interest(NamedTuple):
    """What a subscription listens for: events that pass a filter, or the end of `target`."""

    event_name: str = ""
    conditions: str = ""
    shape: str = ""
    index_key: int = 0
    target: UUID | None = None
    since: Moment | None = None

    def to_json(self) -> dict[str, Any]:
        """Enough to show it to a person, and to subscribe again in `retry()`."""
        if self.target:
            return {"target": str(self.target)}
        return {
            "event_name": self.event_name,
            "conditions": self.conditions,
            "shape": self.shape,
            "index_key": self.index_key,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], since: datetime) -> Self:
        if "target" in stored:
            return cls(target=UUID(stored["target"]))
        return cls(**stored, since=since)


class NewEvent(NamedTuple):
    name: str
    payload: str
    dedupe_key: str | None = None
    subject: UUID | None = None


class NewExecution(NamedTuple):
    id: UUID
    task_name: str
    queue: str
    priority: int
    arguments: str
    captured: str | None = None
    delay: Moment | None = None
    tags: dict[str, str | int] | None = None
    parent_id: UUID | None = None
    detached: bool = False
    map_id: UUID | None = None
    map_index: int | None = None
    map_limit: int | None = None
    limit_group: str | None = None
    rate_group: str | None = None
    parked_behind: str | None = None
    debounced: bool = False
    deadline: timedelta | None = None
    # The time of the event or tick that starts it.
    created_at: datetime | None = None

    @property
    def size(self) -> int:
        return len(self.arguments) + len(self.captured or "") + sizes.ROW
