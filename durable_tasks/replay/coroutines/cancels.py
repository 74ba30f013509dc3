"""How a cancel of the execution, which the body gets once, reaches all its coroutines.

One that waits in a `ctx` call gets it there, and passes it on to those that wait for it. One that
was in a shield, or queued for a semaphore, gets it at its next call. And a `TaskGroup` cancels the
rest when its first task raises, which must not cut short a compensation or a shield.
"""

import sys
from collections.abc import Iterable

from durable_tasks.client import scope
from durable_tasks.exceptions import Cancelled
from durable_tasks.replay.coroutines.loop import BodyLoop, Task
from durable_tasks.values.raised import leaves


class Cancels:
    def __init__(self, loop: BodyLoop) -> None:
        self._loop = loop
        loop.puts_off = self._puts_off
        # Set once the execution is cancelled or its body has returned.
        self.spares_shields = False
        # Set once the run is over. Suspending cancels nothing.
        self.spares_all = False
        self._put_off: dict[Task, None] = {}

    def deliver(self, to: Iterable[Task]) -> None:
        self.spares_shields = True
        for task in self._loop.tasks:
            task.is_owed_cancel = True
        for task in to:
            _tell(task)

    def is_due(self) -> bool:
        """Whether the call that is being made raises `Cancelled`."""
        task = self._loop.current_task()
        if not task or not task.is_owed_cancel or scope.shielded.get():
            return False
        _tell(task)
        handled = sys.exception()
        return handled is None or not any(isinstance(e, Cancelled) for e in leaves(handled))

    def left_shield(self) -> None:
        task = self._loop.current_task()
        if task and task in self._put_off and not (task.is_compensating or task.is_owed_cancel):
            del self._put_off[task]
            task.cancel_now()

    def carry_out_the_rest(self) -> bool:
        """For when no call is under way. Returns whether any cancel had been put off."""
        tasks, self._put_off = self._put_off, {}
        return any([task.cancel_now() for task in tasks])  # noqa: C419

    def _puts_off(self, task: Task) -> bool:
        is_spared = task.is_compensating or (
            self.spares_shields and task.context.get(scope.shielded)
        )
        if not self.spares_all and (not is_spared or scope.shielded.get()):
            return False
        if task in self._put_off:
            self._loop.park()
        self._put_off[task] = None
        return True


def _tell(first: Task) -> None:
    """It gets `Cancelled` now, and so will the tasks that it works for."""
    first.is_owed_cancel, first.is_compensating = False, True
    task = first.creator
    while task and task.is_owed_cancel:
        if not task.context.get(scope.shielded) and not _waits_for_room(task):
            task.is_owed_cancel, task.is_compensating = False, True
        task = task.creator


def _waits_for_room(task: Task) -> bool:
    """As one does that hands out work, and would go on to hand out the rest."""
    innermost, name = task.get_coro(), ""
    while hasattr(innermost, "cr_await"):
        name, innermost = innermost.cr_code.co_name, innermost.cr_await  # type: ignore[union-attr]
    return name in ("acquire", "put")
