"""An event loop with no clock, no sockets and no threads, so that it does the same on every run."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from itertools import count
from typing import Any, NoReturn

from durable_tasks.exceptions import UsageError
from durable_tasks.replay import contexts

_TIMER = (
    "A timer of the event loop, as in asyncio.sleep(), asyncio.timeout() or asyncio.wait(timeout=),"
    " cannot be replayed. Use `await ctx.sleep(key, duration)`, a wait's timeout=, or "
    "ctx.using(timeout=) for a step."
)
_THREAD = (
    "A thread, as in sync_to_async(), the async ORM or asyncio.to_thread(), cannot be replayed. "
    "Do this in a step: `await ctx.step(key, fn)`."
)
_IO = (
    "A socket, a subprocess or a signal cannot be replayed. Do this in a step: "
    "`await ctx.step(key, fn)`."
)
_REFUSALS = {
    "call_later": _TIMER,
    "call_at": _TIMER,
    "time": "The event loop's clock cannot be replayed. Make a network call or use a thread in a "
    "step: `await ctx.step(key, fn)`. For a timeout or a sleep, use "
    "`await ctx.sleep(key, duration)`, a wait's timeout=, or ctx.using(timeout=) for a step.",
    "run_in_executor": _THREAD,
    "set_default_executor": _THREAD,
}
# Callbacks in a row with no `ctx` call among them, past which the body is taken to be polling.
MAX_CALLBACKS = 2_000_000

# The thread on which a context was last used.
_home: ContextVar[int] = ContextVar("durable_tasks.home", default=0)


class Future(asyncio.Future[Any]):
    """Hashed by when it was made, so that a set of them iterates alike on every run."""

    def __init__(self, loop: "BodyLoop") -> None:
        self._number = next(loop.numbers)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number


class Task(asyncio.Task[Any]):
    """Hashed like a `Future`. Its loop may put a cancel of it off."""

    cancelled_for: Sequence[BaseException] = ()

    def __init__(
        self, coro: Coroutine[Any, Any, Any], loop: "BodyLoop", name: str | None, context: Context
    ) -> None:
        self._body_loop, self.context, self.creator = loop, context, loop.current_task()
        # asyncio files it in one weak set for the process, where all runs' numbers would collide.
        self._number = object.__hash__(self)
        super().__init__(coro, loop=loop, name=name, context=context)
        self._number = next(loop.numbers)

    def __hash__(self) -> int:
        return self._number

    @property
    def waiter(self) -> Future | None:
        waiter: Future | None = self._fut_waiter  # type: ignore[attr-defined]
        return waiter

    def cancel(self, msg: Any = None) -> bool:
        return not self.done() and (self._body_loop.puts_off(self) or self.cancel_now(msg))

    def interrupt(self, error: BaseException) -> bool:
        """Raise this where it waits, unless it waits for another task."""
        waiter = self.waiter
        if not waiter or waiter.done() or isinstance(waiter, asyncio.Task):
            return False
        waiter.set_exception(error)
        return True

    def cancel_now(self, msg: Any = None) -> bool:
        self.cancelled_for = self._body_loop.causes()
        with self._body_loop.cancelling(self):
            return super().cancel(msg)


class BodyLoop(asyncio.AbstractEventLoop):
    def __init__(self, on_refusal_elsewhere: Callable[[BaseException], None]) -> None:
        self.numbers = count(1)
        self.tasks: dict[Task, None] = {}
        self.failed: list[Task] = []
        # Kept, or the garbage collector would choose the moment at which they clean up.
        self._generators: list[Any] = []
        self._prune_at = 64
        # What a task has failed with since the last outcome, and others may be cancelled for.
        self._last_error: BaseException | None = None
        self.puts_off: Callable[[Task], bool] = lambda task: False
        self.on_new_task: Callable[[Task], None] = lambda task: None
        # How often something has happened from outside.
        self.round = 0
        self.callbacks_left = MAX_CALLBACKS
        self._on_refusal_elsewhere = on_refusal_elsewhere
        self._ready: deque[asyncio.Handle] = deque()
        self._parked: list[asyncio.Handle] = []
        self._is_parking = False
        self._thread: int | None = None
        self._running: asyncio.Handle | None = None
        self._when_idle: list[Future] = []
        # By position in `_ready`: the number of the task whose cancel has put that callback there.
        self._by_cancels: dict[int, int] = {}

    def run_until_idle(self) -> None:
        ready, thread = self._ready, threading.get_ident()
        self._thread = thread
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(self._keep, _ignore)
        asyncio._set_running_loop(self)
        try:
            while ready or self._tell_of_idleness():
                handle = self._running = ready.popleft()
                if handle.cancelled():
                    continue
                context: Context = handle._context  # type: ignore[attr-defined]
                if context.get(_home) != thread:
                    context.run(_move_in, thread)
                handle._run()
                self._is_parking = False
                if self._by_cancels:
                    self._sort_cancelled()
                self.callbacks_left -= 1
                if self.callbacks_left < 0:
                    raise UsageError(
                        "The body keeps the event loop busy without making a ctx call, as a loop "
                        "around asyncio.sleep(0) does. Await the task, or an asyncio.Event."
                    )
        finally:
            self._thread = self._running = None
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*hooks)

    def idleness(self) -> Future:
        """Done once every other coroutine waits."""
        self._when_idle.append(future := Future(self))
        return future

    def _tell_of_idleness(self) -> bool:
        while self._when_idle and not self._ready:
            if not (future := self._when_idle.pop()).done():
                future.set_result(None)
        return bool(self._ready)

    @contextmanager
    def cancelling(self, task: Task) -> Iterator[None]:
        first = len(self._ready)
        yield
        if self._running:
            self._by_cancels |= dict.fromkeys(range(first, len(self._ready)), hash(task))

    def _sort_cancelled(self) -> None:
        """Tasks that are cancelled together go on oldest first. anyio's order is by address."""
        ready, numbers, self._by_cancels = self._ready, self._by_cancels, {}
        places = sorted(numbers)
        handles = [ready[place] for place in sorted(places, key=numbers.__getitem__)]
        for place, handle in zip(places, handles, strict=True):
            ready[place] = handle

    def acting_task(self) -> Task | None:
        """The one that is running, or whose end a callback is reacting to."""
        args = self._running._args if self._running else None
        return self.current_task() or (args[0] if args and isinstance(args[0], Task) else None)

    def causes(self) -> list[BaseException]:
        """What a cancel that is made now may be for. A nested group only passes one on."""
        by = self.acting_task()
        errors = [sys.exception(), self._last_error, *(by.cancelled_for if by else ())]
        return [*{id(each): each for each in errors if each is not None}.values()]

    def take_generators(self) -> list[AsyncGenerator[Any, Any]]:
        """The async generators that have begun and not ended. For when no task is inside one."""
        self._prune()
        generators, self._generators = self._generators, []
        return generators

    def _keep(self, generator: AsyncGenerator[Any, Any]) -> None:
        if len(self._generators) >= self._prune_at:
            self._prune()
        self._generators.append(generator)

    def _prune(self) -> None:
        self._generators = [each for each in self._generators if each.ag_frame]
        self._prune_at = 64 + 2 * len(self._generators)

    def park(self) -> None:
        """What this callback schedules waits for `go_on`: anyio retries a cancel without end."""
        self._is_parking = self.current_task() is None

    def go_on(self) -> None:
        """Something has happened from outside."""
        self._ready.extend(self._parked)
        self._parked.clear()
        self.round += 1
        self._last_error, self.callbacks_left = None, MAX_CALLBACKS

    def let_go(self) -> None:
        """Of what refers back to it."""
        self.puts_off, self.on_new_task = lambda task: True, lambda task: None
        self.failed, self._last_error = [], None

    def current_task(self) -> Task | None:
        task = asyncio.current_task(self)
        return task if isinstance(task, Task) else None

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        (self._parked if self._is_parking else self._ready).append(handle)
        return handle

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if threading.get_ident() == self._thread:
            return self.call_soon(callback, *args, context=context)
        self._on_refusal_elsewhere(UsageError(_THREAD))
        return asyncio.Handle(callback, args, self, context)

    def create_future(self) -> Future:
        return Future(self)

    def create_task(  # type: ignore[override]
        self,
        coro: Coroutine[Any, Any, Any],
        *,
        name: str | None = None,
        context: Context | None = None,
        eager_start: bool | None = None,
    ) -> Task:
        task = Task(coro, self, name, copy_context() if context is None else context)
        self.tasks[task] = None
        self.on_new_task(task)
        task.add_done_callback(self._note_end, context=task.context)
        return task

    def _note_end(self, task: Task) -> None:
        del self.tasks[task]
        # Asking for it would mark it as read.
        if (error := task._exception) is not None:
            self.failed.append(task)
            self._last_error = error

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only a callback's error matters. The body's end sees to failures that nobody has read."""
        if "handle" in context:
            self._on_refusal_elsewhere(context["exception"])

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return self._thread is not None

    def is_closed(self) -> bool:
        return False


def _ignore(generator: AsyncGenerator[Any, Any]) -> None:
    pass


def _move_in(thread: int) -> None:
    contexts.move_in()
    _home.set(thread)


def _refusing(message: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(message)

    return refuse


for _name, _method in vars(asyncio.AbstractEventLoop).items():
    if callable(_method) and not _name.startswith("_") and _name not in vars(BodyLoop):
        setattr(BodyLoop, _name, _refusing(_REFUSALS.get(_name, _IO)))
