"""Lets a run's calls overlap in the test's thread, which alone sees the test's transaction."""

import heapq
import queue
import time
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
from durable_tasks.replay.side.errands import Errands
from durable_tasks.replay.side.host import Host, Job, OnReply

# How often, in seconds, it dispatches events while only async steps are running.
_LOOK_EVERY = 0.02


class Kit(Protocol):
    def execute(self, command: Command) -> Record | Reply: ...
    def catch_up(self) -> None: ...
    def takes_the_loop(self, step: StepInfo) -> bool: ...
    async def await_step(self, step: StepInfo, awaitable: Awaitable[Any]) -> Any: ...


class KitHost(Host):
    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._attempts: deque[Job] = deque()
        self._alarms: list[tuple[float, int, Job]] = []
        self._numbers = count()
        self._is_woken = False

    def post(self, command: Command, on_reply: OnReply) -> None:
        self._jobs.put(lambda: on_reply(self._kit.execute(command)))

    def on_a_thread(self, job: Job) -> None:
        self._attempts.append(job)
        self._jobs.put(lambda: None)

    def errands(self, around: Callable[[], AbstractContextManager[None]]) -> Executor:
        return Errands(self._jobs.put, around, lambda: True)

    def call_later(self, seconds: float, job: Job) -> None:
        alarm = (time.monotonic() + seconds, next(self._numbers), job)
        self._jobs.put(partial(heapq.heappush, self._alarms, alarm))

    def wake(self) -> None:
        self._is_woken = True
        self._jobs.put(lambda: None)

    def idle(self) -> None:
        while not self._is_woken:
            if not self._jobs.empty():
                self._jobs.get()()
            elif self._alarms and self._alarms[0][0] <= time.monotonic():
                heapq.heappop(self._alarms)[2]()
            elif self._attempts:
                self._attempts.popleft()()
            else:
                self._rest()
        self._is_woken = False

    def takes_the_loop(self, step: StepInfo) -> bool:
        return self._kit.takes_the_loop(step)

    def await_step(self, step: StepInfo, awaitable: Awaitable[Any]) -> Awaitable[Any]:
        return self._kit.await_step(step, awaitable)

    def _rest(self) -> None:
        job = self._kit.catch_up
        with suppress(queue.Empty):
            job = self._jobs.get(timeout=_LOOK_EVERY)
        job()
