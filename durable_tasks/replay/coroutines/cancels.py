"""How a cancel of the execution, which the body gets once, reaches all its coroutines.

One that waits in a `ctx` call gets it there, and may pass it on to those that wait for it. Any
other is owed it, and gets it at its next call. And a `TaskGroup` cancels the rest when its first
task raises, which must not cut short a compensation or a shield.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from traceback import walk_stack

from durable_tasks.client import scope
from durable_tasks.exceptions import Cancelled
from durable_tasks.replay.core.replay import Replay
from durable_tasks.replay.coroutines.loop import BodyLoop, Future, Task
from durable_tasks.values.raised import leaves

# Where the task groups of asyncio and anyio cancel their tasks, and wait for them.
_GROUP_EXITS = ("__aexit__", "_aexit")


class Cancels:
    def __init__(self, loop: BodyLoop, replay: Replay) -> None:
        self._loop = loop
        self._replay = replay
        loop.puts_off, loop.on_new_task = self._puts_off, self._inherit
        self.has_body_ended = False
        # The loop's round in which the cancel came, and the tasks that there were.
        self._round: int | None = None
        self._earlier: set[Task] = set()
        # Those that it has passed by. Each may be waiting for a future that will bring it.
        self._owed: dict[Task, Future | None] = {}
        self._compensating: set[Task] = set()
        self._woken: set[Task] = set()
        self._put_off: dict[Task, None] = {}

    def deliver(self, to: Iterable[Task]) -> None:
        self._round, self._earlier = self._loop.round, set(self._loop.tasks)
        self._owed = {task: task.waiter for task in self._loop.tasks}
        for task in to:
            self._tell(task)

    def is_due(self) -> bool:
        """Whether the call that is being made raises `Cancelled`."""
        task = self._loop.current_task()
        if not task or not self._is_owed(task) or scope.shielded.get():
            return False
        self._tell(task)
        return True

    def was_compensating(self, task: Task) -> bool:
        return task in self._compensating

    def left_shield(self) -> None:
        task = self._loop.current_task()
        if task in self._put_off and task not in self._compensating and task not in self._owed:
            del self._put_off[task]
            task.cancel_now()

    def carry_out_the_rest(self) -> bool:
        """For when no call is under way. Returns whether any cancel had been put off."""
        tasks, self._put_off = self._put_off, {}
        return any([task.cancel_now() for task in tasks])  # noqa: C419

    def wake_one(self) -> bool:
        """For when all are stuck at a queue or the like, whose other side has been cancelled."""
        # The newest first, since the older ones may only be waiting for it.
        for task in reversed(self._loop.tasks):
            if task not in self._woken and task.interrupt(self._replay.receive_cancel()):
                self._woken.add(task)
                self._tell(task)
                return True
        return False

    def _tell(self, first: Task) -> None:
        """It gets `Cancelled` now, and the tasks that it works for may get that from it."""
        self._owed.pop(first, None)
        self._compensating.add(first)
        for task in _creators(first):
            if task in self._owed and not task.context.get(scope.shielded):
                self._compensating.add(task)
                self._owed[task] = task.waiter or self._owed[task]
                if _innermost(task) in _GROUP_EXITS:
                    del self._owed[task]

    def _is_owed(self, task: Task) -> bool:
        """Of the running task. `asyncio.wait` and the like do not pass an exception on."""
        if task not in self._owed:
            return False
        waiter = self._owed[task]
        errors = [sys.exception(), waiter and waiter._exception, *self._caught_here()]
        if any(isinstance(each, Cancelled) for error in errors if error for each in leaves(error)):
            self._tell(task)
        return task in self._owed

    def _caught_here(self) -> Iterator[BaseException]:
        """What the running task has got from another's `result()`, and has handled."""
        stack = {frame for frame, _ in walk_stack(sys._getframe())}
        for task in self._loop.failed:
            error = task._exception
            if error and error.__traceback__ and error.__traceback__.tb_frame in stack:
                yield error

    def _inherit(self, task: Task) -> None:
        if task.creator and self._is_owed(task.creator):
            self._owed[task] = None

    def _puts_off(self, task: Task) -> bool:
        """Whether a cancel of this task must wait, since it compensates or is in a shield."""
        spares_shields = self.has_body_ended or self._round is not None
        is_spared = (task in self._compensating and not self._is_meant(task)) or (
            spares_shields and task.context.get(scope.shielded)
        )
        # Suspending cancels nothing.
        if not self._replay.stopped and (not is_spared or scope.shielded.get()):
            # It may compensate for that cancel as well.
            self._owed.pop(task, None)
            return False
        by = self._loop.acting_task()
        if by and by.done() and task in self._compensating and task in _creators(by):
            # Its own group wants it to leave the block, and a late cancel would find it outside.
            return True
        if task in self._put_off:
            self._loop.park()
        self._put_off[task] = None
        return True

    def _is_meant(self, task: Task) -> bool:
        """Whether a compensation gives up on this task, rather than passing `Cancelled` on."""
        by = self._loop.acting_task()
        if by is None:
            return task not in self._put_off
        if by is task or not (by in self._compensating or by in self._earlier):
            return True
        if by.done() or self._round == self._loop.round or (self.has_body_ended and not by.creator):
            return False
        callers = islice(walk_stack(sys._getframe()), 12)
        return not any(frame.f_code.co_name in _GROUP_EXITS for frame, _ in callers)


def _creators(task: Task) -> Iterator[Task]:
    """The one that made it, the one that made that one, and so on."""
    while task.creator:
        yield (task := task.creator)


def _innermost(task: Task) -> str:
    """The name of the coroutine in which it waits."""
    coroutine, name = task.get_coro(), ""
    while hasattr(coroutine, "cr_await"):
        name, coroutine = coroutine.cr_code.co_name, coroutine.cr_await  # type: ignore[union-attr]
    return name
