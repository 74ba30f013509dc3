"""The options that hold executions back: limits, rates and debouncing."""

from collections.abc import Callable
from typing import Any

from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import show, to_interval
from durable_tasks.values.durations import Duration
from durable_tasks.values.names import check_name

GroupKey = Callable[..., Any]


class Limit:
    """At most `n` running at once, across all workers. `key` maps the arguments to a group."""

    __slots__ = ("key", "n")

    def __init__(self, n: int, key: GroupKey | None = None) -> None:
        self.n = _count(n, "Limit")
        self.key = _function(key, "Limit")

    def __repr__(self) -> str:
        return f"Limit({self.n})"


class Rate:
    """At most `n` first starts in any window of `per`. `key` maps the arguments to a group."""

    __slots__ = ("key", "n", "per")

    def __init__(self, n: int, per: Duration, key: GroupKey | None = None) -> None:
        self.n = _count(n, "Rate")
        self.per = to_interval(per, "per")
        self.key = _function(key, "Rate")

    def __repr__(self) -> str:
        return f"Rate({self.n}, per={self.per!r})"


class Debounce:
    """Run once starts with this key have paused for `wait`, or `max_wait` after the first."""

    __slots__ = ("key", "max_wait", "wait")

    def __init__(self, key: str, wait: Duration, max_wait: Duration | None = None) -> None:
        self.key = check_name(key, "Debounce's key")
        self.wait = to_interval(wait, "wait")
        self.max_wait = None if max_wait is None else to_interval(max_wait, "max_wait")
        if self.max_wait and self.max_wait < self.wait:
            raise InvalidValue(
                f"max_wait={show(max_wait)} is shorter than wait={show(wait)}. Swap or raise it."
            )

    def __repr__(self) -> str:
        return f"Debounce({self.key!r}, {self.wait!r}, max_wait={self.max_wait!r})"


def _count(n: object, owner: str) -> int:
    if type(n) is not int or not 1 <= n < 2**30:
        raise InvalidValue(f"{owner}({show(n)}) needs a count. Give an int of 1 or more.")
    return n


def _function(key: GroupKey | None, owner: str) -> GroupKey | None:
    if key is not None and not callable(key):
        raise InvalidValue(
            f"{owner}'s key={show(key)} is not a function. It takes the task's arguments without "
            "ctx, like key=lambda tenant_id, report_id: tenant_id."
        )
    return key
