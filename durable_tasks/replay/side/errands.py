"""The `sync_to_async` calls of one async attempt, such as those of the async ORM."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, TypeVar

from durable_tasks.replay.side.host import Job
from durable_tasks.replay.to_thread import settle

T = TypeVar("T")

# How often, in seconds, a thread with nothing to do asks whether another attempt needs it.
_LOOK_EVERY = 0.02


class Errands(Executor):
    """They borrow a thread at the first call, and make all on it while they can keep it."""

    def __init__(
        self,
        borrow_thread: Callable[[Job], None],
        around: Callable[[], AbstractContextManager[None]],
        should_give_way: Callable[[], bool],
    ) -> None:
        self._borrow_thread = borrow_thread
        self._around = around
        self._should_give_way = should_give_way
        self._calls: list[tuple[Future[Any], Callable[[], Any]]] = []
        self._has_thread = self._is_over = False

    @cached_property
    def _changed(self) -> threading.Condition:
        """Most attempts make no call."""
        return threading.Condition(threading.Lock())

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            self._calls.append((future, partial(fn, *args, **kwargs)))
            self._changed.notify()
            needs_thread, self._has_thread = not self._has_thread, True
        if needs_thread:
            self._borrow_thread(self._serve)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """A task that the step has left behind may still call, and then borrows a thread again."""
        self._is_over = True
        if self._has_thread:
            with self._changed:
                self._changed.notify()

    def _serve(self) -> None:
        has_entered = False
        try:
            with self._around():
                has_entered = True
                while found := self._next():
                    settle(*found)
        except BaseException as error:
            if has_entered:
                raise
            with self._changed:
                calls, self._calls, self._has_thread = self._calls, [], False
            for future, _ in calls:
                settle(future, partial(_raise, error))

    def _next(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._changed:
            while not self._calls:
                if self._is_over or self._should_give_way():
                    self._has_thread = False
                    return None
                self._changed.wait(_LOOK_EVERY)
            return self._calls.pop(0)


def _raise(error: BaseException) -> None:
    raise error
