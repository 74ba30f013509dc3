"""What was sent to an execution, and what became of each message."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F, QuerySet

from durable_tasks.insight import stored
from durable_tasks.models import Execution, Message
from durable_tasks.states import Status
from durable_tasks.values.previews import Phrase


@dataclass(frozen=True)
class MessageView:
    id: int
    sent_at: datetime
    event: Phrase
    # "unread", "read", "answered", "moving" to a successor, or "never read".
    state: str
    # The key of the wait that returned it.
    read_by: str | None
    reply: Phrase | None


def of(execution: Execution) -> QuerySet[Message]:
    """The latest first."""
    # Not the bare id: the planner would walk that index through everyone else's messages.
    return execution.messages.defer("start").order_by((F("id") + 0).desc())


def count_unread(execution: Execution) -> int:
    return execution.messages.filter(read_at=None).count()


def read(messages: Sequence[Message]) -> list[MessageView]:
    return [
        MessageView(
            message.id,
            message.sent_at,
            stored.delivery(message.name, message.payload),
            _state(message),
            message.read_by,
            None if message.reply is None else stored.value(message.reply),
        )
        for message in messages
    ]


def _state(message: Message) -> str:
    status = message.execution.status
    if message.reply is not None:
        return "answered"
    if message.read_at:
        return "read"
    if status == Status.SUCCEEDED and message.key_id:
        return "moving"
    return "never read" if status in (Status.SUCCEEDED, Status.CANCELLED) else "unread"
