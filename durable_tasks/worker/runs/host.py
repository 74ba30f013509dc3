"""What a worker gives to the runs whose calls overlap."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from contextvars import Context

from durable_tasks.protocol.commands import Command
from durable_tasks.replay.side import attempts
from durable_tasks.replay.side.errands import Errands
from durable_tasks.replay.side.host import Host, Job, OnReply
from durable_tasks.replay.step_loop import LoopThread
from durable_tasks.worker.runs import task_thread
from durable_tasks.worker.runs.side_threads import SideThreads
from durable_tasks.worker.runs.task_thread import TaskThread
from durable_tasks.worker.runs.writer import Writer

# Not the steps' loop, which a step can block.
_alarms = LoopThread("durable-alarms")


def call_later(seconds: float, job: Job) -> None:
    loop, empty = _alarms.get(), Context()
    loop.call_soon_threadsafe(loop.call_later, seconds, job, context=empty)


class Side:
    """A worker's threads other than its task threads. None can starve another."""

    def __init__(self, size: int, equip: Callable[[Callable[[], None]], TaskThread]) -> None:
        self.steps = SideThreads("durable-step", size, equip)
        self.errands = SideThreads("durable-errand", size, equip)
        # For runs that have let go of their task thread.
        self.turns = SideThreads("durable-turn", size, equip)
        # For a step with a timeout, while its body's thread sees to the spawned ones.
        self.stand_ins = SideThreads("durable-stand-in", size, equip)
        self.all = (self.steps, self.errands, self.turns, self.stand_ins)

    @property
    def is_idle(self) -> bool:
        return all(each.is_idle for each in self.all) and not attempts.any_on_the_loop()


class WorkerHost(Host):
    def __init__(self, writer: Writer, side: Side) -> None:
        self._writer = writer
        self._side = side
        self._changed = threading.Condition(threading.Lock())
        self._is_woken = False
        self._next_turn: Job | None = None

    def post(self, command: Command, on_reply: OnReply) -> None:
        self._writer.submit(command, on_reply)

    def on_a_thread(self, job: Job) -> None:
        self._side.steps.submit(self, job)

    def in_the_body_s_place(self, job: Job) -> None:
        self._side.stand_ins.submit(self, job)

    def errands(self, around: Callable[[], AbstractContextManager[None]]) -> Executor:
        threads = self._side.errands
        return Errands(
            lambda job: threads.submit(self, job),
            around,
            lambda: threads.runs_waiting > 0 and not task_thread.current().is_in_the_middle,
        )

    def call_later(self, seconds: float, job: Job) -> None:
        call_later(seconds, job)

    def wake(self) -> None:
        with self._changed:
            turn, self._next_turn = self._next_turn, None
            self._is_woken = turn is None
            self._changed.notify()
        if turn:
            self._side.turns.submit(self, turn)

    def idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_woken)
            self._is_woken = False

    def park(self, next_turn: Job) -> None:
        """In place of `idle`: let go of the thread, and have another one go on at the next wake."""
        with self._changed:
            was_woken, self._is_woken = self._is_woken, False
            self._next_turn = None if was_woken else next_turn
        if was_woken:
            self._side.turns.submit(self, next_turn)
