"""The waits of one run that have not ended."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from durable_tasks.protocol.commands import Look, Register, Reply
from durable_tasks.protocol.records import Record
from durable_tasks.replay.core.waits import WaitCall
from durable_tasks.replay.side.board import Board
from durable_tasks.replay.side.line import Place

# While dispatch is behind a wait's moment: the least and the most time between two looks.
_SOON, _AT_LATEST = timedelta(milliseconds=5), timedelta(milliseconds=500)


class Waits:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._open: dict[WaitCall, Register] = {}
        # Those that a command of their own is about.
        self._settling: dict[WaitCall, Place] = {}
        # Those that storage may know of.
        self._sent: set[WaitCall] = set()
        # Those that listen for an event only once a look has been answered.
        self._deaf: set[WaitCall] = set()
        self.is_looking = self._is_holding_back = False
        self._call_off_look: Callable[[], None] = lambda: None

    def __bool__(self) -> bool:
        return any(map(self._may_go_ahead, self._open))

    @property
    def any_deaf(self) -> bool:
        return any(map(self._may_go_ahead, self._deaf))

    def add(self, wait: WaitCall) -> None:
        self._open[wait] = wait.ask(self._board.claim)
        self._board.note_news()
        # It may have a message that came before theirs.
        for other, place in list(self._settling.items()):
            if other.has_message:
                self._board.line.withdraw(place)
        if wait.record:
            self._sent.add(wait)
        elif any(branch.is_inline for branch in wait.branches):
            self._deaf.add(wait)

    def forget(self, wait: WaitCall) -> Register | None:
        command = self._open.pop(wait, None)
        self._deaf.discard(wait)
        if place := self._settling.get(wait):
            self._board.line.withdraw(place)
        return command

    def close(self, wait: WaitCall) -> None:
        command = self.forget(wait)
        if command and wait in self._sent:
            closing = replace(command, closes=True, cancellable=False, suspends=False)
            if place := self._settling.get(wait):
                place.on_reply = partial(self._settled, wait, closing)
            else:
                self._settle(wait, closing)

    def hold_back(self, holds: bool) -> None:
        """While the body would not get its outcome next, no wait may take an event."""
        if holds != self._is_holding_back:
            self._is_holding_back = holds
            self.withdraw_all()
            self._board.note_news()

    def withdraw_all(self) -> None:
        for place in list(self._settling.values()):
            self._board.line.withdraw(place)

    def look(
        self, *, suspends: bool = False, cancellable: bool = False, wake_at: datetime | None = None
    ) -> None:
        """At all that may go ahead. Only one look is on its way at a time."""
        board = self._board
        waits = {
            command: wait
            for wait, command in self._open.items()
            if wait not in self._settling and self._may_go_ahead(wait)
        }
        board.has_news = False
        self._sent.update(waits.values())
        if suspends and len(waits) == 1 and not (wake_at or self._is_holding_back):
            # With nothing else under way, its outcome is sure to be the next that the body gets.
            ((command, wait),) = waits.items()
            self._settle(
                wait, replace(command, suspends=True, cancellable=cancellable, takes_messages=True)
            )
        elif waits:
            look = Look(board.claim, list(waits), suspends, wake_at, cancellable=cancellable)
            self.is_looking = True
            board.post(look, partial(self._looked, look, waits))

    def _may_go_ahead(self, wait: WaitCall) -> bool:
        return not (
            self._board.is_blocked(wait) or (self._is_holding_back and wait.takes_something)
        )

    def _looked(self, look: Look, waits: dict[Register, WaitCall], reply: Record | Reply) -> None:
        board, self.is_looking = self._board, False
        if reply is not Reply.DONE:
            return
        self._deaf.difference_update(waits.values())
        for command in look.ready:
            wait = waits[command]
            wait.has_message |= command in look.with_messages
            if wait in self._open and not board.is_halted and self._may_go_ahead(wait):
                command.cancellable = not wait.is_shielded
                # Were the body to cancel such a wait before it got its outcome, an event would
                # be lost. So it settles only when it is the next thing that the body gets.
                command.takes_messages = wait.takes_something
                self._settle(wait, command, deferred=wait.takes_something)
        self._call_off_look()
        if (delay := look.again_in) is not None:
            delay = delay if delay > timedelta(0) else min(max(-delay / 2, _SOON), _AT_LATEST)
            self._call_off_look = board.later(delay, board.note_news)

    def _settle(self, wait: WaitCall, command: Register, *, deferred: bool = False) -> None:
        line = self._board.line
        place = self._settling[wait] = line.reserve(partial(self._settled, wait, None))
        if deferred:
            place.deferred = command
        else:
            line.send(command, place)

    def _settled(self, wait: WaitCall, then: Register | None, reply: Record | Reply) -> None:
        del self._settling[wait]
        self._board.accept(wait, reply)
        if wait.is_done:
            self._deaf.discard(wait)
            self._open.pop(wait, None)
            self._sent.discard(wait)
        elif then:
            self._settle(wait, then)
        # Its end may have closed a handle that another waits on, or taken that one's tag away.
        self._board.has_news |= not wait.is_done or not all(x.is_inline for x in wait.branches)
