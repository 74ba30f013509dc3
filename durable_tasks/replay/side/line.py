"""The commands of one run that store outcomes, in the order of their turns.

Replies may come in any order, and are passed on in this one. So an outcome is stored with its turn
before the body sees it, and a replay can give the body the same outcomes in the same order.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from durable_tasks.protocol.commands import Command, Reply
from durable_tasks.protocol.records import Record
from durable_tasks.replay.side.host import OnReply


@dataclass(slots=True, eq=False)
class Place:
    turn: int
    on_reply: OnReply
    reply: Record | Reply | None = None
    # A command that is sent only once the body has had all that came before it.
    deferred: Command | None = None


class Line:
    def __init__(self, last_turn: int, post: Callable[[Command, OnReply], None]) -> None:
        self._last_turn = last_turn
        self._post = post
        self._places: deque[Place] = deque()

    def __bool__(self) -> bool:
        return bool(self._places)

    def reserve(self, on_reply: OnReply, old_turn: int | None = None) -> Place:
        self._last_turn += 1
        self._places.append(place := Place(old_turn or self._last_turn, on_reply))
        return place

    def send(self, command: Command, place: Place) -> None:
        command.turn = place.turn
        self._post(command, lambda reply: self.fill(place, reply))

    def send_deferred(self) -> None:
        """The body is waiting, and has had every outcome that is not in this line."""
        if self._places and (command := (first := self._places[0]).deferred):
            first.deferred = None
            self.send(command, first)

    def close(self) -> None:
        self._post = lambda command, on_reply: None
        self._places.clear()

    def withdraw(self, place: Place) -> None:
        """Unless its command has been sent."""
        if place.deferred:
            place.deferred = None
            self.fill(place, Reply.DONE)

    def fill(self, place: Place, reply: Record | Reply) -> None:
        """`DONE` says that nothing was stored."""
        place.reply = reply
        while self._places and (first := self._places[0].reply) is not None:
            self._places.popleft().on_reply(first)
