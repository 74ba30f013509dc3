"""An attempt that runs beside the body: on a thread, or as a task of the shared event loop."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextlib import closing
from contextvars import Context, copy_context
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, TypeVar

from asgiref.sync import AsyncToSync, iscoroutinefunction, sync_to_async

from durable_tasks.client import middleware, scope, step_info
from durable_tasks.exceptions import AttemptEnded, Suspended
from durable_tasks.protocol.commands import SaveStep
from durable_tasks.replay import contexts, step_loop
from durable_tasks.replay.attempts import Running, Surroundings
from durable_tasks.replay.core.steps import Attempt, StepCall
from durable_tasks.replay.side.board import Board
from durable_tasks.replay.side.line import Place

T = TypeVar("T")


class Owner(Protocol):
    """The run's steps. Each call needs the board's lock."""

    def may_begin(self, attempt: "SideAttempt") -> bool: ...
    def reserve(self, step: StepCall) -> Place: ...
    def ended(self, attempt: "SideAttempt", outcome: SaveStep | None) -> None: ...


class SideAttempt(Running):
    has_begun = False
    # An atomic step's place in line, once it commits. It can then no longer be cancelled.
    place: Place | None = None

    def __init__(
        self, attempt: Attempt, driver: Surroundings, board: Board, owner: Owner, context: Context
    ) -> None:
        super().__init__(attempt, driver)
        self._board = board
        self._owner = owner
        # A copy, since an attempt that has timed out may still be in the last one.
        self._context = context.copy()
        self._task: asyncio.Task[Any] | None = None
        self._call_off_timeout: Callable[[], None] = lambda: None

    def launch(self) -> None:
        step, host = self.step, self._board.host
        if _is_async(step.fn) and not step.policy.atomic:
            self.has_begun = True
            if step.policy.timeout:
                self._call_off_timeout = self._board.later(step.policy.timeout, self._time_out)
            step_loop.shared.soon(self._create_task, self._context)
        else:
            is_beside = step.is_spawned or self._board.replay.takes_turns
            submit = host.on_a_thread if is_beside else host.in_the_body_s_place
            submit(lambda: copy_context().run(self._on_another_thread))

    def run_here(self) -> None:
        if not self._begin():
            return
        try:
            self.run(self._end)
        except BaseException as error:
            self._broke_off(error)
        else:
            self._end(self.outcome)

    def stop(self) -> None:
        """Nothing more of it counts. A plain function can only be told so."""
        self.watch.call_off()
        self._call_off_timeout()
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def commits(self, outcome: SaveStep) -> SaveStep:
        with self._board.lock:
            if self.watch.is_over:
                raise AttemptEnded
            self.place = self._owner.reserve(self.step)
            outcome.turn = self.place.turn
        return outcome

    def blame(self, error: BaseException) -> BaseException:
        # The body is elsewhere by now, so this too is the step's failure.
        return (self.step.misfit() if isinstance(error, TypeError) else None) or error

    def _begin(self) -> bool:
        with self._board.lock:
            self.has_begun, self.watch.started = self._owner.may_begin(self), time.monotonic()
        if not self.has_begun:
            self._end(None)
        return self.has_begun

    def _end(self, outcome: SaveStep | None) -> None:
        self._call_off_timeout()
        # The body has nothing to do until the outcome is stored, and that reply wakes it.
        is_sent = outcome is not None and self.reply is None
        self._board.handle(partial(self._owner.ended, self, outcome), wakes=not is_sent)

    def _broke_off(self, error: BaseException) -> None:
        # A thread that was left behind gets `Suspended`, and its failure is stored already.
        if not (isinstance(error, Suspended) and self.watch.is_over):
            self._board.handle(partial(self._board.break_off, error))
            self._end(None)

    def _on_another_thread(self) -> None:
        try:
            with middleware.around_thread(self.attempt.claim):
                self._context.run(contexts.branch_off, contexts.cache_clients())
                self._context.run(self.run_here)
        except BaseException as error:
            self._broke_off(error)

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        self._task = asyncio.current_task()
        if self._task and self.watch.is_over:
            self._task.cancel()
        return await super()._await(awaitable)

    def _create_task(self) -> None:
        with self._board.lock:
            if not self.watch.is_over:
                self._task = asyncio.create_task(self._on_the_loop())
                # The loop keeps only a weak reference.
                _tasks.add(self._task)
                self._task.add_done_callback(_tasks.discard)

    async def _on_the_loop(self) -> None:
        step, claim, host = self.step, self.attempt.claim, self._board.host
        contexts.branch_off()
        step_info.current.set(self.info)
        scope.in_body.set(False)
        errands = host.errands(partial(middleware.around_thread, claim))
        timed = _Timed(errands, self._within_timeout) if step.policy.timeout else None
        AsyncToSync.executors.current = timed or errands
        try:
            try:
                self.watch.pen.begin()
                with closing(self.watch.pen), middleware.around_step(claim, self.info):
                    value = await host.await_step(self.info, step.fn(*step.args, **step.kwargs))
                self.returned(value)
            except BaseException as error:
                if isinstance(error, Suspended) or self.driver.owns(error):
                    raise
                if not self.watch.is_over:
                    # On a thread, since it may have to ask the database about an outage.
                    AsyncToSync.executors.current = errands
                    await sync_to_async(self.raised)(error)
        except BaseException as error:
            if not self.watch.is_over:
                self._broke_off(error)
        else:
            self._end(self.outcome)
        finally:
            errands.shutdown(wait=False)

    def _time_out(self) -> None:
        self._owner.ended(self, self.timed_out())
        self.stop()

    def _within_timeout(self, call: Callable[[], T]) -> T:
        """On a borrowed thread, which is left behind like a plain step's if the call hangs."""
        assert self.step.policy.timeout
        left = self.step.policy.timeout - timedelta(seconds=self.watch.elapsed)
        if self.watch.is_over or self.outcome or left <= timedelta(0):
            return call()
        step_info.current.set(self.info)
        with self.driver.time_limit(left, partial(self._board.handle, self._time_out)):
            return call()


class _Timed(Executor):
    def __init__(self, errands: Executor, bound: Callable[[Callable[[], Any]], Any]) -> None:
        self._errands = errands
        self._bound = bound

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = partial(self._bound, partial(fn, *args, **kwargs))
        return self._errands.submit(lambda: copy_context().run(call))


_tasks: set["asyncio.Task[Any]"] = set()


def any_on_the_loop() -> bool:
    """Cancelled attempts count, while they clean up."""
    return bool(_tasks)


def _is_async(fn: Callable[..., Any]) -> bool:
    return iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
