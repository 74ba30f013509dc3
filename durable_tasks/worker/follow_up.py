"""Does what dispatch, claims and senders have left aside because it is large, locked or slow."""

from collections.abc import Callable, Mapping

from durable_tasks.storage.dispatch import messages, postponed
from durable_tasks.storage.executions.limits import TaskLimits
from durable_tasks.worker.grouping import Grouping
from durable_tasks.worker.service import Presence, Service

_LOOK_AGAIN = 0.1


class FollowUp(Service):
    is_occasional = True

    def __init__(self, presence: Presence, by_task: Mapping[str, TaskLimits]) -> None:
        super().__init__("follow-up", presence)
        self._grouping = Grouping(by_task, self.group)
        self._deliveries = {"postponed deliveries": postponed.deliver, "messages": messages.deliver}
        self._due = dict.fromkeys([*self._deliveries, "grouping"], False)

    def deliver(self) -> None:
        self._ask_for("postponed deliveries")

    def deliver_messages(self) -> None:
        self._ask_for("messages")

    def group(self) -> None:
        self._ask_for("grouping")

    def tick(self) -> float | None:
        delivered = [self._attempt(job, work) for job, work in self._deliveries.items()]
        self._attempt("grouping", self._grouping.advance)
        if any(delivered):
            return 0
        return _LOOK_AGAIN if any(self._due.values()) else None

    def _ask_for(self, job: str) -> None:
        self._due[job] = True
        self.poke()

    def _attempt(self, job: str, work: Callable[[], int | None]) -> int | None:
        """The job stays due until its work finds nothing to do."""
        if not self._due[job]:
            return 0
        # Cleared first, so that a call during the work is not lost.
        self._due[job] = False
        if (done := self.jobs.attempt(job, work)) != 0:
            self._due[job] = True
        return done
