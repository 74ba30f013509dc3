"""What a step's function can know about itself."""

import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from uuid import uuid5

from durable_tasks import conf
from durable_tasks.exceptions import SerializationError, UsageError
from durable_tasks.parsing import show
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import Reply, Report
from durable_tasks.protocol.parts import Address
from durable_tasks.protocol.records import Record
from durable_tasks.values.codec import encode

current: "ContextVar[StepInfo | None]" = ContextVar("durable_tasks.step", default=None)


class StepInfo:
    """The attempt of a step that is running now."""

    __slots__ = ("_address", "_claim", "_send", "attempt", "key")

    def __init__(
        self, claim: Claim, address: Address, attempt: int, send: Callable[[Report], Record | Reply]
    ) -> None:
        self._claim = claim
        self._address = address
        self._send = send
        self.key = address.key
        self.attempt = attempt

    def __repr__(self) -> str:
        return f"<StepInfo {self.key!r}, attempt {self.attempt}>"

    @property
    def idempotency_key(self) -> str:
        """For outside APIs: the same on every attempt of this step, and unlike any other's."""
        # Outside systems remember this value, so its recipe must never change.
        claim = self._claim
        place = json.dumps([claim.continuation, self.key, self._address.occurrence])
        return str(uuid5(claim.execution_id, place))

    def report(self, /, **fields: Any) -> None:
        """Merge these fields into the execution's progress."""
        send_report(self._send, Report(self._claim, encode_report(fields), (), is_new=True))


def encode_report(fields: dict[str, Any]) -> dict[str, str]:
    return {name: encode(value, name) for name, value in fields.items()}


def send_report(send: Callable[[Report], Record | Reply], report: Report) -> Record | Reply:
    answer = send(report)
    if answer is Reply.PAST_LIMIT:
        raise SerializationError(
            f"Cannot report {show(list(report.fields))}: with the earlier fields, the progress is "
            f"over the limit of {conf.get().max_value_bytes:,} bytes. Report under the same few "
            "names, or raise DURABLE_TASKS['MAX_VALUE_BYTES']."
        )
    return answer


def current_step() -> StepInfo:
    step = current.get()
    if step is None:
        raise UsageError(
            "current_step() was called outside a step. Call it in a function that ctx.step() runs."
        )
    return step
