"""Finds the `ctx` calls that an async body makes and forgets to await."""

import inspect
import sys
from collections.abc import Coroutine
from typing import Any

from durable_tasks.exceptions import UsageError
from durable_tasks.replay.core.calls import Call
from durable_tasks.values.raised import leaves

# This class's own, and that of the argument which is counted.
_OWN_REFERENCES = 2


class Unawaited:
    """In place of a call, None stands for `continue_as_new`."""

    def __init__(self) -> None:
        self._made: dict[Call | None, Coroutine[Any, Any, Any]] = {}

    def add(self, call: Call | None, made: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        self._made[call] = made
        return made

    def discard(self, call: Call | None) -> None:
        self._made.pop(call, None)

    def refuse_dropped(self) -> None:
        """Before each call, so that a charge does not go ahead of the sleep that was meant."""
        for last in reversed(self._made):
            if sys.getrefcount(self._made[last]) == _OWN_REFERENCES and self._is_forgotten(last):
                raise _refusal(last)
            break

    def refuse_any(self) -> None:
        for call in filter(self._is_forgotten, self._made):
            raise _refusal(call)

    def to_blame_for(self, error: BaseException) -> UsageError | None:
        """If the body has used a call in place of its result."""
        if any(_is_about_a_coroutine(each) for each in leaves(error)):
            for call in filter(self._is_forgotten, reversed(self._made)):
                return _refusal(call)
        return None

    def close(self) -> None:
        for made in self._made.values():
            made.close()

    def _is_forgotten(self, call: Call | None) -> bool:
        # A task that is cancelled before it starts has closed its coroutine.
        return inspect.getcoroutinestate(self._made[call]) == inspect.CORO_CREATED


def _is_about_a_coroutine(error: BaseException) -> bool:
    return isinstance(error, AttributeError | TypeError) and "'coroutine'" in str(error)


def _refusal(call: Call | None) -> UsageError:
    what = f"The {call.kind.KIND} {call.address.key!r}" if call else "continue_as_new()"
    return UsageError(
        f"{what} was never awaited, so it did not happen. Put `await` before the call."
    )
