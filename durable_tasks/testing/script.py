"""What a test has asked to happen to steps, and what the kit has seen of them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import Mock
from uuid import UUID

from asgiref.sync import iscoroutinefunction

from durable_tasks.protocol.claim import Claim
from durable_tasks.testing.holds import Holds


@dataclass
class Script:
    stubs: dict[str, Mock] = field(default_factory=dict)
    crashes: list[str] = field(default_factory=list)
    holds: Holds = field(default_factory=Holds)
    reached: set[str] = field(default_factory=set)
    ran: set[str] = field(default_factory=set)
    # The ids of records that a forced retry went back past, which no replay has to repeat.
    superseded: set[int] = field(default_factory=set)
    # The executions that have not failed since their last run began, so no retry has gone back.
    unbroken: set[UUID] = field(default_factory=set)
    # The latest failed attempts in words, to show beside a test that fails.
    failures: deque[str] = field(default_factory=lambda: deque(maxlen=5))

    def stand_in(self, key: str) -> Callable[..., Any] | None:
        """For a step's function. One that is async can be cancelled, as the step could."""
        if (stub := self.stubs.get(key)) is None:
            return None

        def call(*args: Any, **kwargs: Any) -> Any:
            self.reached.add(key)
            return stub(*args, **kwargs)

        async def call_on_the_loop(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        return call_on_the_loop if iscoroutinefunction(stub.side_effect) else call

    def note_run(self, claim: Claim) -> None:
        records = claim.history.values()
        reopened = min((record.id for record in records if record.is_open), default=None)
        if reopened and claim.execution_id not in self.unbroken:
            self.superseded.update(record.id for record in records if record.id > reopened)
        self.unbroken.add(claim.execution_id)
        self.holds.forget(claim.execution_id)

    def note_failed_run(self, claim: Claim) -> None:
        self.unbroken.discard(claim.execution_id)
        self.holds.forget(claim.execution_id)

    def check_all_reached(self) -> None:
        __tracebackhide__ = True
        unused = [f"stub_step({key!r})" for key in self.stubs if key not in self.reached]
        unused += [f"crash_after({key!r})" for key in self.crashes]
        unused += [f"hold_step({key!r})" for key in self.holds.unreached]
        if unused:
            ran = ", ".join(map(repr, sorted(self.ran))) or "none"
            raise AssertionError(f"Never reached: {', '.join(unused)}. The steps that ran: {ran}.")
