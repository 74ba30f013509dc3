"""The steps of one run that have not ended. They go on whatever the body is doing."""

import time
from collections import deque
from collections.abc import Container
from contextvars import Context, copy_context
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from durable_tasks.exceptions import UsageError
from durable_tasks.protocol.commands import Confirm, Reply, SaveStep
from durable_tasks.protocol.records import Record
from durable_tasks.replay.attempts import FRESH, Surroundings
from durable_tasks.replay.core.steps import StepCall
from durable_tasks.replay.side.attempts import SideAttempt
from durable_tasks.replay.side.board import Board
from durable_tasks.replay.side.line import Place

MAX_AT_ONCE = 1_000


@dataclass(slots=True)
class _State:
    # The body's context variables as they were at the call.
    context: Context
    # Whether its attempts run on the body's own thread.
    is_inline: bool
    attempt: SideAttempt | None = None
    # A command about it is on its way. One statement can write a row only once.
    is_saving: bool = False
    is_cancelled: bool = False


class Steps:
    def __init__(self, board: Board, driver: Surroundings) -> None:
        self._board = board
        self._driver = driver
        self._states: dict[StepCall, _State] = {}
        # Each is in one of these, or is saving. An entry that is stale is passed over.
        self._new: list[StepCall] = []
        self._queue: deque[StepCall] = deque()
        self._paused: dict[StepCall, datetime] = {}
        self._held: list[StepCall] = []
        self.running: set[SideAttempt] = set()
        # For the body's thread to run.
        self.inline: SideAttempt | None = None
        self._is_confirming = False

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self._queue)

    @property
    def any_new(self) -> bool:
        return bool(self._new)

    @property
    def next_due(self) -> datetime | None:
        return min(self._paused.values(), default=None)

    def add(self, step: StepCall, *, inline: bool = False) -> None:
        """It stays as it is until `release`, since a replay may yet come to cancel it."""
        self._states[step] = _State(copy_context(), inline)
        # It refers back to the step, and each attempt gets one of its own.
        step.command = None
        self._new.append(step)

    def release(self) -> None:
        new, self._new = self._new, []
        for step in filter(self._is_live, new):
            if step.is_spawned and not step.record:
                self._states[step].is_saving = True
                self._board.post(step.opened(self._board.claim), partial(self._saved, step, None))
            elif step.record and step.record.deadline:
                self._pause(step, self._board.time_until(step.record.deadline))
            else:
                self._line_up(step)
        self.launch()

    def release_held(self) -> None:
        """Of those that a pending cancel has stopped: the ones that a shield is waiting for."""
        if not self._held:
            return
        board, held, self._held = self._board, self._held, []
        needed = {step for call in board.outcomes.awaited for step in call.steps}
        for step in filter(self._is_live, held):
            step.is_shielded |= step in needed and board.replay.owes_cancel
            self._line_up(step)

    def launch(self, *, is_confirmed: bool = False) -> None:
        board, queue = self._board, self._queue
        if not queue or board.is_suspending or self._is_off():
            return
        if not is_confirmed and time.monotonic() - board.claim.confirmed_at > FRESH:
            if not self._is_confirming:
                self._is_confirming = True
                board.post(Confirm(board.claim), self._confirmed)
            return
        while queue and (len(self.running) < MAX_AT_ONCE or self._is_inline(queue[0])):
            step = queue.popleft()
            if self._is_live(step):
                self._launch(step)

    def cancel(self, step: StepCall) -> None:
        """Unless it has ended, or its outcome is being stored."""
        state = self._states.get(step)
        if state is None or state.is_cancelled:
            return
        state.is_cancelled = True
        if not state.is_saving:
            self._store_cancel(step)

    def forget(self, step: StepCall) -> None:
        """The body gets `Cancelled` in its place."""
        self._paused.pop(step, None)
        if (state := self._states.pop(step, None)) and state.attempt:
            self.running.discard(state.attempt)
            state.attempt.stop()

    def stop_spawned(self, sparing: Container[StepCall] = ()) -> None:
        """A step that the body awaited is left to finish, as in a plain body."""
        for attempt in self.running.copy():
            if attempt.step.is_spawned and attempt.step not in sparing and not attempt.place:
                self.forget(attempt.step)

    def abandon(self) -> None:
        self._board.is_gone = True
        while self.running:
            self.running.pop().stop()

    # For the attempts.

    def may_begin(self, attempt: SideAttempt) -> bool:
        return not (self._is_off() or attempt.watch.is_over or self._board.is_blocked(attempt.step))

    def reserve(self, step: StepCall) -> Place:
        self._states[step].is_saving = True
        # One that is redone keeps its turn, until a cancel has been asked for.
        old_turn = step.record.turn if step.record and not self._board.claim.cancellation else None
        return self._board.line.reserve(partial(self._saved, step, None), old_turn)

    def ended(self, attempt: SideAttempt, outcome: SaveStep | None) -> None:
        if attempt not in self.running:
            return
        self.running.remove(attempt)
        board, step = self._board, attempt.step
        self._states[step].attempt = None
        if outcome:
            place = attempt.place or self.reserve(step)
            place.on_reply = partial(self._saved, step, outcome)
            if attempt.reply is None:
                board.line.send(outcome, place)
            else:
                board.line.fill(place, attempt.reply)
        elif attempt.met_outage:
            # An atomic step may have committed unheard. The reply says whether to try again.
            board.line.send(step.opened(board.claim), attempt.place or self.reserve(step))
        else:
            # A cancel stopped it, or else a checkpoint did, after which the run goes back.
            board.is_halted |= not board.is_blocked(step) and not attempt.watch.saw_cancel
            if attempt.place:
                board.line.fill(attempt.place, Reply.DONE)
            self._held.append(step)
        self.launch()

    def _launch(self, step: StepCall) -> None:
        board, state = self._board, self._states[step]
        if board.is_blocked(step):
            self._held.append(step)
            return
        try:
            board.replay.check_size(step)
        except UsageError as error:
            board.break_off(error)
            return
        attempt = step.next_attempt(board.claim)
        state.attempt = SideAttempt(attempt, self._driver, board, self, state.context)
        self.running.add(state.attempt)
        if state.is_inline:
            self.inline = state.attempt
        else:
            state.attempt.launch()

    def _confirmed(self, reply: Record | Reply) -> None:
        self._is_confirming = False
        self.launch(is_confirmed=True)

    def _saved(self, step: StepCall, outcome: SaveStep | None, reply: Record | Reply) -> None:
        board, state = self._board, self._states[step]
        state.is_saving = False
        if not isinstance(reply, Record):
            return
        if outcome:
            board.to_announce.append((outcome, reply))
        board.accept(step, reply)
        pause = outcome.due if outcome else None
        if step.is_done:
            del self._states[step]
            board.has_news |= step.is_spawned
        elif state.is_cancelled:
            self._store_cancel(step)
        elif pause and isinstance(pause, timedelta):
            self._pause(step, pause)
        else:
            self._line_up(step)
            self.launch()

    def _store_cancel(self, step: StepCall) -> None:
        board, state = self._board, self._states[step]
        attempts, elapsed = step.record.attempts if step.record else 0, 0.0
        self._paused.pop(step, None)
        if attempt := state.attempt:
            if attempt.has_begun:
                attempts, elapsed = attempts + 1, attempt.watch.elapsed
            self.running.discard(attempt)
            attempt.stop()
        state.attempt = None
        board.line.send(step.cancelled(board.claim, attempts, elapsed), self.reserve(step))

    def _pause(self, step: StepCall, delay: timedelta) -> None:
        if delay <= timedelta(0) or not (step.record and step.record.deadline):
            self._line_up(step)
            return
        self._paused[step] = step.record.deadline
        self._board.later(delay, partial(self._resume, step))

    def _resume(self, step: StepCall) -> None:
        if self._paused.pop(step, None):
            self._line_up(step)
            self.launch()

    def _line_up(self, step: StepCall) -> None:
        (self._queue.appendleft if self._is_inline(step) else self._queue.append)(step)

    def _is_off(self) -> bool:
        board = self._board
        return board.is_halted or not board.can_store or self._driver.is_stopping()

    def _is_live(self, step: StepCall) -> bool:
        return step in self._states and not self._states[step].is_cancelled

    def _is_inline(self, step: StepCall) -> bool:
        return step in self._states and self._states[step].is_inline
