"""Reading a stream: its entries, their cursors, and following it page by page."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async

from durable_tasks.client import scope, stream_poller
from durable_tasks.client.stream_poller import Question
from durable_tasks.exceptions import ExecutionNotFound, InvalidValue, UsageError
from durable_tasks.parsing import show
from durable_tasks.protocol.streams import positions_in, values_in
from durable_tasks.storage.executions import reads
from durable_tasks.storage.postgres import db
from durable_tasks.storage.streams import reading
from durable_tasks.storage.streams.reading import Page, Place
from durable_tasks.values.codec import decode
from durable_tasks.values.names import check_name


@dataclass(frozen=True, slots=True)
class Chunk:
    """A value that the step `key` wrote. Pass `cursor` as `after` to go on behind it."""

    cursor: str
    key: str
    value: Any


@dataclass(frozen=True, slots=True)
class Retracted:
    """The chunks with these `cursors` no longer count, because their step has run again."""

    cursor: str
    cursors: tuple[str, ...]


class Reader:
    """One pass over one stream. It holds a page at most, however slowly that is taken."""

    def __init__(self, execution_id: UUID, name: str, after: str | None) -> None:
        name = check_name(name, "name")
        self._prefix = f"{blake2b(execution_id.bytes + name.encode(), digest_size=6).hexdigest()}-"
        self._question = Question(Place(execution_id, name, 0), is_urgent=True)
        if after is not None:
            self._move_to(self._position(after), is_urgent=True)

    def entries(self, page: Page, read: Callable[[str], Any]) -> Iterator[Chunk | Retracted]:
        """`read` makes a value of its stored text."""
        prefix = self._prefix
        for row in page.rows:
            if not row.chunks:
                cursors = tuple(f"{prefix}{each}" for each in positions_in(row.entries))
                yield Retracted(f"{prefix}{row.position}", cursors)
                continue
            for position, text in enumerate(values_in(row.entries), row.position - row.chunks + 1):
                if position > page.after:
                    yield Chunk(f"{prefix}{position}", row.key, read(text))

    def pages(self, *, shared: bool, patience: float | None = None) -> Iterator[Page]:
        """With an empty one after `patience` seconds of nothing.

        Unless `shared`, they are read on the caller's connection.
        """
        while True:
            page = stream_poller.ask(self._question, patience) if shared else self._look()
            yield page
            if not self._go_on(page):
                return
            if not shared and not page.has_more:
                time.sleep(stream_poller.POLL_EVERY)

    async def apages(self, *, shared: bool, patience: float | None = None) -> AsyncIterator[Page]:
        while True:
            if shared:
                page = await stream_poller.aask(self._question, patience)
            else:
                page = await sync_to_async(self._look)()
            yield page
            if not self._go_on(page):
                return
            if not shared and not page.has_more:
                await asyncio.sleep(stream_poller.POLL_EVERY)

    def follow(self) -> Iterator[Chunk | Retracted]:
        for number, page in enumerate(self.pages(shared=False)):
            yield from self._decoded(page, is_first=not number)

    async def afollow(self) -> AsyncIterator[Chunk | Retracted]:
        is_first = True
        async for page in self.apages(shared=not is_in_the_kit()):
            for entry in self._decoded(page, is_first=is_first):
                yield entry
            is_first = False

    def _decoded(self, page: Page, *, is_first: bool) -> Iterator[Chunk | Retracted]:
        if is_first and page.status is None:
            raise reads.not_found(self._question.place.execution_id)
        return self.entries(page, decode)

    def _go_on(self, page: Page) -> bool:
        position = page.rows[-1].position if page.rows else self._question.place.after
        self._move_to(position, is_urgent=page.has_more)
        # In the kit nothing runs while a caller waits.
        return not page.is_last and bool(page.rows or not is_in_the_kit())

    def _move_to(self, position: int, *, is_urgent: bool) -> None:
        self._question = Question(self._question.place._replace(after=position), is_urgent)

    def _look(self) -> Page:
        place = self._question.place
        if page := reading.pages([place]).get(place):
            return page
        if db.in_transaction() and not is_in_the_kit():
            _refuse_to_stall(place.execution_id)
        return Page()

    def _position(self, cursor: object) -> int:
        found = isinstance(cursor, str) and re.fullmatch(f"{self._prefix}([0-9]{{1,18}})", cursor)
        if not found:
            execution_id, name, _ = self._question.place
            raise InvalidValue(
                f"after={show(cursor)} is not a cursor of the stream {name!r} of execution "
                f"{execution_id}. Pass the .cursor of something that this stream gave, or None."
            )
        return int(found[1])


def is_in_the_kit() -> bool:
    return scope.explain_stall is not None


def _refuse_to_stall(execution_id: UUID) -> None:
    try:
        summary = reads.summary(execution_id)
    except ExecutionNotFound:
        return
    if summary.uncommitted or summary.frozen:
        raise UsageError(
            f"stream() could never end: inside this transaction, execution {execution_id} will "
            "not be seen to go on. Read the stream after the atomic block. In a test, use the "
            "`durable` fixture and durable.drain()."
        )
