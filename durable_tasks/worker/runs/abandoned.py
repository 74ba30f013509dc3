"""The threads that are stuck in a step past its timeout. Python has no way to end them."""

from durable_tasks import conf
from durable_tasks.exceptions import StepTimeout


class AbandonedThreads:
    def __init__(self) -> None:
        self._tasks: dict[object, str] = {}

    def add(self, thread: object, task_name: str) -> None:
        self._tasks[thread] = task_name

    def remove(self, thread: object) -> None:
        self._tasks.pop(thread, None)

    def problem(self) -> str | None:
        count, limit = len(self._tasks), conf.get().max_abandoned_threads
        if count < limit:
            return None
        return f"{count} threads are stuck past their timeout, and MAX_ABANDONED_THREADS is {limit}"

    def refuse_more(self, task_name: str) -> None:
        """At the limit, the tasks that filled it may begin no timed attempt. The others go on."""
        if (problem := self.problem()) and task_name in self._tasks.copy().values():
            raise StepTimeout(
                f"the attempt was not begun: in this worker {problem}. Give the call that hangs "
                "a timeout of its own, and restart the worker."
            )
