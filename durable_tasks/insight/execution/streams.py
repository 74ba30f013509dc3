"""An execution's streams in figures, with what was written last. Long ones cost no more."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from durable_tasks.insight.reading import by_index
from durable_tasks.protocol.streams import CHUNK_OVERHEAD, values_in
from durable_tasks.storage.postgres import db
from durable_tasks.values.codec import preview

MAX_STREAMS = 20
# How far back from a stream's end its figures go.
MAX_ROWS = 5_000
LAST = 5
_MAX_LENGTH = 200

_OF_EXECUTION = "execution_id = %(id)s::uuid"

_FIGURES = f"""
WITH RECURSIVE names (name) AS (
    SELECT {db.least("stream", "streambatch", _OF_EXECUTION)}
    UNION ALL
    SELECT {db.least("stream", "streambatch", f"{_OF_EXECUTION} AND stream > names.name")}
    FROM names WHERE name IS NOT NULL
)
SELECT name, figures.* FROM (SELECT name FROM names WHERE name IS NOT NULL LIMIT %(streams)s) first,
LATERAL (
    SELECT coalesce(sum(chunks) FILTER (WHERE NOT retracted), 0),
        coalesce(sum(size - chunks * {CHUNK_OVERHEAD}) FILTER (WHERE stands), 0),
        coalesce(sum(chunks) FILTER (WHERE retracted), 0),
        count(*) = %(rows)s, max(written_at),
        (array_agg(id ORDER BY position DESC) FILTER (WHERE stands))[:{LAST}]
    FROM (
        SELECT id, position, chunks, size, retracted, written_at,
            chunks > 0 AND NOT retracted AS stands
        FROM durable_tasks_streambatch WHERE {_OF_EXECUTION} AND stream = name
        ORDER BY position DESC LIMIT %(rows)s
    ) latest
) figures
"""

_ROW = "SELECT key, entries FROM durable_tasks_streambatch WHERE id = %s::bigint"


@dataclass(frozen=True)
class Written:
    key: str
    # In words, and shortened.
    value: str


@dataclass(frozen=True)
class Stream:
    name: str
    # Of the chunks that have not been retracted.
    count: int
    bytes: int
    retracted: int
    # The three figures cover only the end of a long stream, and so mean "at least".
    is_partial: bool
    written_at: datetime
    # Oldest first.
    last: list[Written]

    @property
    def in_words(self) -> str:
        chunks = f"{self.count:,} chunk{'s' * (self.count != 1)}, {self.bytes:,} bytes"
        retracted = f", {self.retracted:,} retracted" if self.retracted else ""
        return f"{'at least ' * self.is_partial}{chunks}{retracted}"


@dataclass(frozen=True)
class Streams:
    # By name.
    shown: list[Stream]
    has_more: bool


def read(execution_id: UUID) -> Streams:
    params = {"id": execution_id, "streams": MAX_STREAMS + 1, "rows": MAX_ROWS}
    with by_index():
        found = db.query(_FIGURES, params)
        shown = [
            Stream(name, count, size, retracted, is_partial, written_at, _last(ids or []))
            for name, count, size, retracted, is_partial, written_at, ids in found[:MAX_STREAMS]
        ]
    return Streams(shown, len(found) > MAX_STREAMS)


def _last(row_ids: list[int]) -> list[Written]:
    """One row at a time, newest first, since each may be large."""
    last: list[Written] = []
    for id_ in row_ids:
        for key, entries in db.query(_ROW, [id_]) if len(last) < LAST else ():
            values = values_in(entries)[len(last) - LAST :]
            last[:0] = [Written(key, preview(value, _MAX_LENGTH)) for value in values]
    return last
