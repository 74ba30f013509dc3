"""Naming the schema of the engine's tables, on connections whose `search_path` a step may set."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

FIND = """
SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = 'durable_tasks_step'::regclass
"""

_TABLE = re.compile(r'"?\bdurable_tasks_[a-z]+\b')

_pinned: list[str] = []


@contextmanager
def pinned(name: str) -> Iterator[None]:
    """Have this process look for the tables there, whatever a connection's path becomes."""
    # The statements would need such a name escaped in several ways.
    names = [] if re.search(r"['%\\]", name) else [name]
    _pinned.extend(names)
    try:
        yield
    finally:
        for each in names:
            _pinned.remove(each)


def is_pinned() -> bool:
    return bool(_pinned)


def qualified(sql: str) -> str:
    return _qualified(sql, _pinned[-1]) if _pinned else sql


@lru_cache(maxsize=512)
def _qualified(sql: str, name: str) -> str:
    return _TABLE.sub(lambda table: f"{name}.{table[0]}", sql)
