"""The threads behind `asyncio.to_thread` and name lookups, on the loop that async steps share."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from django.db import connections

from durable_tasks.client import step_info

T = TypeVar("T")

MAX_PER_TASK = 64


class ThreadsByTask(ThreadPoolExecutor):
    """Calls that hang hold up neither another task nor the exit. asyncio insists on the base."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._calls: defaultdict[str, deque[Callable[[], None]]] = defaultdict(deque)
        self._counts: Counter[str] = Counter()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        name = step._claim.task_name if (step := step_info.current.get()) else ""
        future: Future[T] = Future()
        with self._lock:
            if self._counts[name] < MAX_PER_TASK:
                threading.Thread(None, self._work, "durable-to-thread", [name], daemon=True).start()
                self._counts[name] += 1
            call = partial(_then_close_connections, partial(fn, *args, **kwargs))
            self._calls[name].append(partial(settle, future, call))
        return future

    def _work(self, name: str) -> None:
        while True:
            with self._lock:
                if not self._calls[name]:
                    self._counts[name] -= 1
                    return
                call = self._calls[name].popleft()
            call()


def settle(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


def _then_close_connections(call: Callable[[], T]) -> T:
    """The thread may go on to another step's call."""
    try:
        return call()
    finally:
        for wrapper in connections.all(initialized_only=True):
            if wrapper.connection is not None and wrapper.settings_dict["OPTIONS"].get("pool"):
                # Or its next borrower would get this call's session.
                wrapper.connection.close()
            with suppress(Exception):
                wrapper.close()
            del connections[wrapper.alias]
