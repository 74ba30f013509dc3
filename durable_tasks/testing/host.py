"""Lets a run's calls overlap under the test's thread, which does all of the engine's work."""

import asyncio
import heapq
import queue
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import count
from typing import Any, Protocol

from durable_tasks.client.step_info import StepInfo
from durable_tasks.protocol.commands import Command, Reply
from durable_tasks.protocol.records import Record
from durable_tasks.replay import step_loop
from durable_tasks.replay.side.attempts import any_on_the_loop
from durable_tasks.replay.side.errands import Errands
from durable_tasks.replay.side.host import Host, Job, OnReply
from durable_tasks.testing.patience import TICK, real_time
from durable_tasks.testing.step_thread import Sharer, StepThread


class Kit(Sharer, Protocol):
    def execute(self, command: Command) -> Record | Reply: ...
    def look_for_news(self) -> None: ...
    def check_patience(self) -> None: ...
    def break_off(self, error: BaseException) -> None: ...
    async def await_step(self, step: StepInfo, awaitable: Awaitable[Any]) -> Any: ...


class KitHost(Host):
    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        # The plain attempts, in the order of their next turns.
        self._threads: deque[StepThread] = deque()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._alarms: list[tuple[float, int, Job]] = []
        self._numbers = count()
        self._is_woken = self._is_closed = False
        # Whether the test's thread is in here, and not in the body or in a step of its own.
        self.is_serving = False

    def post(self, command: Command, on_reply: OnReply) -> None:
        def commit() -> None:
            on_reply(Reply.FENCED if self._is_closed else self._kit.execute(command))

        self._jobs.put(commit)

    def on_a_thread(self, job: Job) -> None:
        self._jobs.put(partial(self._threads.append, StepThread(job, self._kit)))

    def errands(self, around: Callable[[], AbstractContextManager[None]]) -> Executor:
        if task := asyncio.current_task():
            self._tasks.add(task)
            task.add_done_callback(lambda _: self._jobs.put(partial(self._tasks.discard, task)))
        return Errands(self._jobs.put, around, lambda: True)

    def call_later(self, seconds: float, job: Job) -> None:
        alarm = (real_time() + seconds, next(self._numbers), job)
        self._jobs.put(partial(heapq.heappush, self._alarms, alarm))

    def wake(self) -> None:
        self._is_woken = True
        self._jobs.put(lambda: None)

    def idle(self) -> None:
        self._serve(self._until_woken)

    def await_step(self, step: StepInfo, awaitable: Awaitable[Any]) -> Awaitable[Any]:
        return self._kit.await_step(step, awaitable)

    def flush(self) -> None:
        """Commit what has been posted."""
        self._serve(self._do_jobs)

    def give_way(self) -> None:
        """For a step on the body's own thread: let each of the others have a turn."""
        self.flush()
        for _ in range(len(self._threads)):
            self._serve(self._next_turn)
            self.flush()

    def close(self, *, has_crashed: bool) -> None:
        """Every attempt has been told to stop. Wait until they have, serving their queries."""
        self._is_closed = True
        self.flush()
        self._threads = deque(thread for thread in self._threads if thread.ident)
        if not has_crashed:
            self._serve(self._finish_threads)
        for thread in self._threads:
            thread.is_cut_off = True
        while self._threads:
            self._serve(self._next_turn)
        self._serve(self._finish_tasks)

    def _serve(self, work: Job) -> None:
        self.is_serving = True
        try:
            work()
        except BaseException as error:
            # An async body is not on this stack, and has to be unwound too.
            self._kit.break_off(error)
        finally:
            self.is_serving = False

    def _until_woken(self) -> None:
        while not self._is_woken:
            if not self._jobs.empty():
                self._jobs.get()()
            elif self._alarms and self._alarms[0][0] <= real_time():
                heapq.heappop(self._alarms)[2]()
            elif self._threads:
                self._next_turn()
            else:
                self._rest(self._kit.look_for_news)
            self._kit.check_patience()
        self._is_woken = False

    def _do_jobs(self) -> None:
        while not self._jobs.empty():
            self._jobs.get()()

    def _next_turn(self) -> None:
        thread = self._threads.popleft()
        try:
            thread.take_turn(self._kit.check_patience)
        finally:
            if thread.wants_a_turn:
                self._threads.append(thread)

    def _rest(self, job: Job) -> None:
        with suppress(queue.Empty):
            job = self._jobs.get(timeout=TICK)
        job()

    def _finish_threads(self) -> None:
        while self._threads:
            self._next_turn()
            self._kit.check_patience()

    def _finish_tasks(self) -> None:
        if not any_on_the_loop():
            return
        # Once this has run, each task that was about to begin has done so, or never will.
        has_settled = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), step_loop.shared.get())
        has_settled.add_done_callback(lambda _: self.wake())
        while not has_settled.done() or self._tasks:
            self._rest(lambda: None)
            self._kit.check_patience()
