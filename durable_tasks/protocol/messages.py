"""What tells a message from other events."""

import json
import weakref
from datetime import datetime, timedelta
from typing import NamedTuple, Self
from uuid import NAMESPACE_OID, UUID, uuid5

from durable_tasks.protocol.parts import NewEvent, NewExecution, to_json

# By `id()`, since a message and a broadcast event may be equal.
_RETURNED: dict[int, int] = {}


def remember(event: object, message_id: int) -> None:
    """A wait is returning this object for that message."""
    _RETURNED[id(event)] = message_id
    weakref.finalize(event, _RETURNED.pop, id(event), None)


def id_of(event: object) -> int | None:
    return _RETURNED.get(id(event))


def key_id(task_name: str, dedupe_key: str) -> UUID:
    """What the executions that hold one key, one after another, have in common."""
    return uuid5(NAMESPACE_OID, json.dumps([task_name, dedupe_key]))


class Start(NamedTuple):
    """How to start an execution for a message, should none hold its key."""

    execution: NewExecution
    dedupe_key: str

    @property
    def key_id(self) -> UUID:
        return key_id(self.execution.task_name, self.dedupe_key)

    def dump(self) -> str:
        fields = {
            name: value.total_seconds() if isinstance(value, timedelta) else value
            for name, value in self.execution._asdict().items()
            if value is not None and name != "id"
        }
        return to_json({"dedupe_key": self.dedupe_key, "execution": fields})

    @classmethod
    def load(cls, text: str, new_id: UUID) -> Self:
        stored = json.loads(text)
        fields = {k: v for k, v in stored["execution"].items() if k in NewExecution._fields}
        for name in fields.keys() & {"delay", "deadline"}:
            when = fields[name]
            fields[name] = (
                datetime.fromisoformat(when) if isinstance(when, str) else timedelta(seconds=when)
            )
        return cls(NewExecution(new_id, **fields), stored["dedupe_key"])


class NewMessage(NamedTuple):
    execution_id: UUID
    event: NewEvent
    start: Start | None = None

    @property
    def started_it(self) -> bool:
        return self.start is not None and self.start.execution.id == self.execution_id

    @property
    def dedupe_id(self) -> UUID | None:
        """That of send-or-start holds across the executions of its key."""
        scope = self.start.key_id if self.start else self.execution_id
        return None if self.event.dedupe_key is None else uuid5(scope, self.event.dedupe_key)
