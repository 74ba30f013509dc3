"""Keeping a step unfinished. Its run is shown a pause between attempts that never ends."""

from collections import Counter, defaultdict
from datetime import timedelta
from uuid import UUID

from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.parts import Address
from durable_tasks.storage.executions import status
from durable_tasks.storage.postgres import db

FOR_EVER = timedelta(days=36_500)

_SUSPENDED = """
SELECT id FROM durable_tasks_execution
WHERE id = ANY(%s::uuid[]) AND status IN ('waiting', 'pending') FOR NO KEY UPDATE
"""


class Holds:
    def __init__(self) -> None:
        # By key: how many checkpoints each such step may store first.
        self._allowed: dict[str, int] = {}
        self._stored: defaultdict[str, Counter[tuple[UUID, int, int]]] = defaultdict(Counter)
        # By execution: the keys that its last run was held at.
        self._held_at: defaultdict[UUID, set[str]] = defaultdict(set)
        self._released: set[str] = set()
        self.unreached: dict[str, None] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._allowed

    def hold(self, key: str, checkpoints: int) -> None:
        if key in self:
            self.release(key)
        self._allowed[key], self.unreached[key] = checkpoints, None

    def release(self, key: str) -> None:
        del self._allowed[key]
        self._stored.pop(key, None)
        self._released.add(key)

    def wake_released(self) -> None:
        released, self._released = self._released, set()
        if ids := [id_ for id_, keys in self._held_at.items() if keys & released]:
            status.wake(_SUSPENDED, [db.array(ids)])

    def stops(self, claim: Claim, step: Address) -> bool:
        """Whether this unfinished step is to go no further."""
        if step.key not in self or self._count(claim, step, 0) < self._allowed[step.key]:
            return False
        self.unreached.pop(step.key, None)
        self._held_at[claim.execution_id].add(step.key)
        return True

    def stops_after_checkpoint(self, claim: Claim, step: Address) -> bool:
        return step.key in self and self._count(claim, step, 1) > 0 and self.stops(claim, step)

    def held_at(self, execution_id: UUID) -> list[str]:
        return sorted(key for key in self._held_at.get(execution_id, ()) if key in self)

    def forget(self, execution_id: UUID) -> None:
        """It does not wait for a release, so one must not wake it."""
        self._held_at.pop(execution_id, None)

    def _count(self, claim: Claim, step: Address, more: int) -> int:
        counts, which = (
            self._stored[step.key],
            (claim.execution_id, claim.continuation, step.occurrence),
        )
        counts[which] += more
        return counts[which]
