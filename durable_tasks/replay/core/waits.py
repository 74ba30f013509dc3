"""Every wait is "the first n of these branches, before this timeout"."""

from collections.abc import Sequence
from typing import Any

from durable_tasks.exceptions import SubscriptionClosed, WaitTimeout
from durable_tasks.protocol.branches import Branch
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import Command, Register
from durable_tasks.protocol.outcomes import results
from durable_tasks.protocol.parts import Address
from durable_tasks.protocol.records import RaceRecord, Record, WaitRecord
from durable_tasks.replay.core.calls import Call, check_same_event
from durable_tasks.states import Outcome
from durable_tasks.values.durations import Moment


class WaitCall(Call):
    kind: type[WaitRecord]

    def __init__(
        self,
        address: Address,
        kind: type[WaitRecord],
        branches: Sequence[Branch],
        timeout: Moment | None,
        needed: int = 1,
    ) -> None:
        super().__init__(address, kind)
        self.branches = branches
        self._timeout = timeout
        self._needed = needed

    def check(self, record: Record) -> None:
        super().check(record)
        if isinstance(record, WaitRecord) and record.is_open and (names := record.event_names):
            for branch in self.branches:
                if branch.interest and branch.name in names:
                    now = branch.interest.event_name
                    check_same_event(branch.source.key, names[branch.name], now)

    def ask(self, claim: Claim) -> Command:
        return Register(claim, self.address, self.kind, self.branches, self._needed, self._timeout)

    def read(self, record: WaitRecord) -> Any:
        if record.status == Outcome.FAILED:
            raise SubscriptionClosed(record.closed_key or self.address.key)._of(record.id)
        received = record.received(self.branches)
        # A race returns its timeout, like any other outcome.
        if record.status == Outcome.TIMED_OUT and not isinstance(record, RaceRecord):
            raise WaitTimeout(self.address.key, received)._of(record.id)
        return record.returns(received)


class ResultCall(WaitCall):
    """Waits for a child or a map, and gives a list of results."""

    def read(self, record: WaitRecord) -> Any:
        ends = super().read(record)
        return results(ends if isinstance(ends, list) else [ends], record.id)
