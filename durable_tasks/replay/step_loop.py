"""The event loop that a process's async steps share."""

import asyncio
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from traceback import walk_stack
from typing import Any, NamedTuple, TypeVar

from asgiref.sync import SyncToAsync, async_to_sync

from durable_tasks.client import step_info
from durable_tasks.replay.to_thread import ThreadsByTask

T = TypeVar("T")


class LoopThread:
    """An event loop on a thread of its own, which starts when it is first needed."""

    loop: asyncio.AbstractEventLoop | None
    _jobs: deque[tuple[Callable[[], object], Context]]
    _is_called: bool
    _lock: threading.Lock

    def __init__(self, name: str) -> None:
        self._name = name
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.loop is None:
                loop = asyncio.new_event_loop()
                loop.set_default_executor(ThreadsByTask())
                self.thread = threading.Thread(None, _run, self._name, [loop], daemon=True)
                self.thread.start()
                self.loop = loop
            return self.loop

    def soon(self, job: Callable[[], object], context: Context) -> None:
        """As `call_soon_threadsafe`, but a thousand in a row wake the loop only once."""
        self._jobs.append((job, context))
        if not self._is_called:
            loop, self._is_called = self.get(), True
            loop.call_soon_threadsafe(self._do_jobs, context=Context())

    def _do_jobs(self) -> None:
        self._is_called, loop = False, asyncio.get_running_loop()
        while self._jobs:
            job, context = self._jobs.popleft()
            loop.call_soon(job, context=context)

    def _forget(self) -> None:
        self._jobs = deque()
        self._is_called = False
        self._lock = threading.Lock()
        self.loop = None


def _run(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        # A task that calls `sys.exit()` or `loop.stop()` must not end the others.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


shared = LoopThread("durable-async-steps")


def wait_for(awaitable: Awaitable[T]) -> T:
    """Await it from plain code. Through asgiref, so that its ORM calls come back to this thread."""

    # The exception travels as a value, since a `Future` takes a falsy one for none at all.
    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:
            return None, error

    # This is where asgiref looks for a loop to use in place of a new one.
    outer = vars(SyncToAsync.threadlocal)
    before = dict(outer)
    outer.update(main_event_loop=shared.get(), main_event_loop_pid=os.getpid(), task_context=None)
    value: T
    try:
        value, error = async_to_sync(outcome)()
    finally:
        outer.clear()
        outer.update(before)
    if error is not None:
        raise error
    return value


class Blocker(NamedTuple):
    name: str
    # The file and line that the loop's thread is at.
    where: str
    seconds: float


class BlockWatch:
    """Finds the step that keeps the shared loop from running the others."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._asked_at: float | None = None
        self._told = False

    def look(self) -> Blocker | None:
        """Call it often. It reports each block once."""
        loop, asked_at = shared.loop, self._asked_at
        if loop and asked_at is None:
            self._asked_at, self._told = time.monotonic(), False
            loop.call_soon_threadsafe(setattr, self, "_asked_at", None)
        elif asked_at and not self._told and time.monotonic() - asked_at > self._patience:
            self._told = True
            return _blocker(time.monotonic() - asked_at)
        return None


def _blocker(seconds: float) -> Blocker | None:
    top = sys._current_frames().get(shared.thread.ident or 0)
    for frame, _ in walk_stack(top) if top else ():
        if top and frame.f_code is asyncio.Handle._run.__code__:
            step = frame.f_locals["self"]._context.get(step_info.current)
            name = "An async function"
            if step:
                name = f"{step._claim.task_name} {step.execution_id}: the async step {step.key!r}"
            return Blocker(name, f"{top.f_code.co_filename}:{top.f_lineno}", seconds)
    return None
