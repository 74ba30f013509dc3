"""Filters with long `__in` lists, which are read and compiled once and not for each batch."""

import random
import threading
from uuid import UUID

from durable_tasks.events import predicates
from durable_tasks.storage.postgres import db

# Of stored conditions. Their compiled form is about as large.
MAX_BYTES = 128 * 2**20

_READ = "SELECT conditions FROM durable_tasks_subscription WHERE id = %s::bigint"

_compiled: dict[tuple[UUID, int, int], tuple[predicates.Test, int]] = {}
_lock = threading.Lock()
_size = 0


def load(execution_id: UUID, subscription_id: int, continuation: int) -> predicates.Test:
    """A subscription's conditions change only when a mailbox passes to the next continuation."""
    global _size
    key = (execution_id, subscription_id, continuation)
    if found := _compiled.get(key):
        return found[0]
    rows = db.query(_READ, [subscription_id])
    if not rows:
        return lambda facts: False
    test, size = predicates.compile_conditions(rows[0][0]), len(rows[0][0])
    with _lock:
        if _size + size > MAX_BYTES:
            # At random: all are used in turn, so the least recently used is the next one needed.
            for old in random.sample(list(_compiled), (len(_compiled) + 7) // 8):
                _size -= _compiled.pop(old)[1]
        _compiled[key] = (test, size)
        _size += size
    return test
