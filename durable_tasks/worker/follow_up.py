"""Does what dispatch and claims have left aside because it is large, locked or slow."""

from collections.abc import Mapping

from durable_tasks.storage.dispatch import postponed
from durable_tasks.storage.executions.limits import TaskLimits
from durable_tasks.worker.grouping import Grouping
from durable_tasks.worker.service import Presence, Service

_LOOK_AGAIN = 0.1


class FollowUp(Service):
    is_occasional = True

    def __init__(self, presence: Presence, by_task: Mapping[str, TaskLimits]) -> None:
        super().__init__("follow-up", presence)
        self._grouping = Grouping(by_task, self.group)
        self._has_deliveries = self._has_lines = False

    def deliver(self) -> None:
        self._has_deliveries = True
        self.poke()

    def group(self) -> None:
        self._has_lines = True
        self.poke()

    def tick(self) -> float | None:
        # Each flag is cleared first, so that a call during the work is not lost.
        delivered = None
        if self._has_deliveries:
            self._has_deliveries = False
            delivered = self.jobs.attempt("postponed deliveries", postponed.deliver)
            if delivered != 0:
                self._has_deliveries = True
        if self._has_lines:
            self._has_lines = False
            under_way = self.jobs.attempt("grouping", self._grouping.advance)
            if under_way is not False:
                self._has_lines = True
        if delivered:
            return 0
        return _LOOK_AGAIN if self._has_deliveries or self._has_lines else None
