"""What steps write to streams, and how that is laid out in rows.

An execution's streams are one log, which only grows. Each entry has a position in it, and is a
chunk or the retraction of earlier chunks.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeVar

from durable_tasks.protocol import sizes
from durable_tasks.protocol.parts import Address

T = TypeVar("T")

MAX_CHUNK_BYTES = 2**20
# What a chunk costs beside its value, in a row or an event, and what retracting it costs.
CHUNK_OVERHEAD = 100
_CURSOR_BYTES = 25


class Write(NamedTuple):
    stream: str
    address: Address
    # Checkpoints cut what a step writes into parts, which are numbered from 0.
    part: int
    # Encoded, and so without a line break.
    value: str
    size: int


class Restart(NamedTuple):
    """An attempt begins, and will write this part and the later ones anew."""

    address: Address
    part: int
    size: int = 0


class Unstored(Protocol):
    """What a run's steps have handed in, numbered from 0. Any commit of the run stores it."""

    size: int

    def peek(self) -> tuple[int, list[Write | Restart]]:
        """The number of the first item that is not known to be stored, and all from there."""

    def forget(self, before: int) -> None: ...


class Span(NamedTuple):
    """The chunks of one row."""

    stream: str
    first: int
    last: int

    @property
    def size(self) -> int:
        return (self.last - self.first + 1) * _CURSOR_BYTES


@dataclass(slots=True)
class Batch:
    """A row: chunks that one step wrote in a row to one stream, or one retraction."""

    stream: str
    address: Address
    part: int
    # Of its last entry.
    position: int
    # None of them for a retraction.
    chunks: int
    entries: str
    size: int
    retracted: bool = False


def lay_out(
    items: Iterable[Write | Restart], after: int, retracted: Mapping[Address, Sequence[Span]]
) -> list[Batch]:
    """The rows that follow the position `after`. `retracted` has what restarts found stored."""
    batches: list[Batch] = []
    stored = dict(retracted)
    written: dict[Address, list[Batch]] = {}
    for item in _in_rows(items):
        if isinstance(item, Restart):
            spans = [*stored.pop(item.address, ())]
            for batch in written.get(item.address, ()):
                if batch.part >= item.part and not batch.retracted:
                    batch.retracted = True
                    first = batch.position - batch.chunks + 1
                    spans.append(Span(batch.stream, first, batch.position))
            for stream, of_stream in groupby(sorted(spans), attrgetter("stream")):
                for piece, size in _pieces(of_stream, attrgetter("size")):
                    after += 1
                    entry = " ".join(f"{span.first}-{span.last}" for span in piece)
                    batches.append(Batch(stream, item.address, item.part, after, 0, entry, size))
        else:
            writes, size = item
            after += len(writes)
            entries = "\n".join([write.value for write in writes])
            batches.append(Batch(*writes[0][:3], after, len(writes), entries, size))
            written.setdefault(writes[0].address, []).append(batches[-1])
    return batches


def values_in(entries: str) -> list[str]:
    return entries.split("\n")


def positions_in(retraction: str) -> Iterator[int]:
    for span in retraction.split():
        first, last = span.split("-")
        yield from range(int(first), int(last) + 1)


def _in_rows(items: Iterable[Write | Restart]) -> Iterator[Restart | tuple[list[Write], int]]:
    writes: list[Write] = []
    for item in (*items, None):
        if isinstance(item, Write):
            writes.append(item)
            continue
        # Order matters only within a stream, and two that alternate would need a row per chunk.
        writes.sort(key=attrgetter("stream"))
        for _, alike in groupby(writes, attrgetter("stream", "address", "part")):
            yield from _pieces(alike, attrgetter("size"))
        writes = []
        if item:
            yield item


def _pieces(items: Iterable[T], size: Callable[[T], int]) -> Iterator[tuple[list[T], int]]:
    """With their sizes. A reader takes a row whole, so none is much larger than its last item."""
    piece, total = [], 0
    for item in items:
        piece.append(item)
        if (total := total + size(item)) >= sizes.LARGE:
            yield piece, total
            piece, total = [], 0
    if piece:
        yield piece, total
