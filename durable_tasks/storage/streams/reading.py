"""The next page of many streams, in one statement and so from one snapshot."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import UUID

from durable_tasks.protocol import sizes
from durable_tasks.states import ENDED, Status
from durable_tasks.storage.postgres import db

# A page ends with the row that brings it to either.
PAGE_BYTES = 64 * 2**10
PAGE_ROWS = 200


class Place(NamedTuple):
    """Where a reader is."""

    execution_id: UUID
    stream: str
    after: int


class Row(NamedTuple):
    position: int
    chunks: int
    key: str
    size: int
    entries: str


@dataclass(eq=False)
class Page:
    rows: Sequence[Row] = ()
    # The place's position, which may lie inside the first row.
    after: int = 0
    # None if the execution does not exist.
    status: Status | None = Status.RUNNING
    # Whether the next page should be read without a pause.
    has_more: bool = False

    @property
    def is_last(self) -> bool:
        return not self.has_more and (self.status is None or self.status in ENDED)


# A stream with nothing new gives no row. Past the batch's bytes, rows come without their entries.
_PAGES = f"""
SELECT n, status, position, chunks, key, size,
    CASE WHEN sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size < %(batch)s::int THEN entries END
FROM json_to_recordset(%(places)s::json) AS given(n int, id uuid, stream text, after bigint)
LEFT JOIN {db.lookup("durable_tasks_execution", "execution", "id = given.id")} ON true
LEFT JOIN LATERAL (
    SELECT *, sum(size) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) - size AS bytes_before
    FROM (
        SELECT position, chunks, key, size, entries FROM durable_tasks_streambatch
        WHERE execution_id = execution.id AND stream = given.stream AND position > given.after
        ORDER BY position LIMIT %(rows)s::int
    ) ahead
) batch ON bytes_before < %(bytes)s::int
WHERE position IS NOT NULL OR status IS NULL OR status NOT IN {db.LIVE}
"""


def pages(places: Sequence[Place]) -> dict[Place, Page]:
    """For those that have more to read, or whose execution has ended or is gone."""
    wanted = [
        {"n": n, "id": id_, "stream": stream, "after": after}
        for n, (id_, stream, after) in enumerate(places)
    ]
    bounds = {"batch": sizes.BATCH, "rows": PAGE_ROWS, "bytes": PAGE_BYTES}
    found: dict[tuple[int, str | None], list[Any]] = defaultdict(list)
    for n, status, *row in db.query(_PAGES, bounds | {"places": db.pack(wanted)}):
        found[n, status] += [Row(*row)] if row[0] else []
    return {
        places[n]: _page(places[n], status, sorted(rows)) for (n, status), rows in found.items()
    }


def _page(place: Place, status: str | None, rows: list[Row]) -> Page:
    whole = list(takewhile(lambda row: row.entries is not None, rows))
    is_full = len(rows) == PAGE_ROWS or sum(row.size for row in rows) >= PAGE_BYTES
    has_more = is_full or len(whole) < len(rows)
    return Page(whole, place.after, Status(status) if status else None, has_more)
