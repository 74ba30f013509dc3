"""Reading live executions as a claim would, without claiming them."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from uuid import UUID

from durable_tasks.storage import db, records
from durable_tasks.storage.claims import CLAIM_COLUMNS
from durable_tasks.storage.clock import NOW
from durable_tasks.storage.rows import Claim

_PAGE = f"""
SELECT {CLAIM_COLUMNS}, false, {NOW} FROM durable_tasks_execution
WHERE id > %s::uuid AND finished_at IS NULL ORDER BY id LIMIT %s::int
"""


def count_live() -> int:
    sql = "SELECT count(*) FROM durable_tasks_execution WHERE finished_at IS NULL"
    return int(db.query(sql)[0][0])


@contextmanager
def live_page(after: UUID, size: int) -> Iterator[list[Claim]]:
    """The next live executions with their histories. The block can write nothing."""
    with db.user_transaction():
        db.query("SET TRANSACTION READ ONLY")
        claims = [Claim(*row, 0, inf) for row in db.query(_PAGE, [after, size])]  # type: ignore[call-arg]
        records.load_histories(claims)
        yield claims
        db.roll_back()


@contextmanager
def savepoint() -> Iterator[None]:
    with db.user_transaction():
        yield
        db.roll_back()
