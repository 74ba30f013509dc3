"""Passing an exception on as it is, whatever its class does, and seeing into groups of them."""

import contextlib
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import pairwise
from traceback import walk_tb
from types import TracebackType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def members(error: BaseException) -> list[BaseException]:
    """The exception and, if it is a group, all that it holds at any depth, in order."""
    found: dict[int, BaseException] = {}
    ahead = [error]
    while ahead:
        each = unmasked(ahead.pop())
        # By identity, since its class may refuse to be hashed or compared.
        if id(each) not in found:
            found[id(each)] = each
            if isinstance(each, BaseExceptionGroup):
                ahead.extend(reversed(each.exceptions))
    return list(found.values())


def leaves(error: BaseException) -> list[BaseException]:
    """The members that are not groups themselves. There is at least one."""
    return [each for each in members(error) if not isinstance(each, BaseExceptionGroup)]


def is_only(error: BaseException, kind: type[BaseException]) -> bool:
    """Whether it is of this kind, or a group of nothing else."""
    return all(isinstance(each, kind) for each in leaves(error))


def unmasked(error: BaseException) -> BaseException:
    """The exception that was on its way out, if this one only says that it cannot be written to.

    `contextlib` assigns the traceback of what passes through a generator, and a frozen dataclass
    answers that with an error of its own.
    """
    if error.__context__ is not None:
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        for caller, called in pairwise(frames):
            if caller.f_globals is vars(contextlib) and called.f_code.co_name == "__setattr__":
                return error.__context__
    return error


class Unmasking(contextlib.AbstractContextManager[T]):
    """Another context manager, which then lets a frozen exception pass like any other."""

    def __init__(self, manager: contextlib.AbstractContextManager[T]) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        return self._manager.__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        try:
            return self._manager.__exit__(kind, error, traceback)
        except Exception as other:
            if other is error or unmasked(other) is not error:
                raise
            return False


class _FromGenerator(Unmasking[T], contextlib.ContextDecorator):
    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[T]]) -> None:
        super().__init__(make())
        self._make = make

    def _recreate_cm(self) -> "_FromGenerator[T]":
        return _FromGenerator(self._make)


def context_manager(generator: Callable[P, Iterator[T]]) -> Callable[P, _FromGenerator[T]]:
    """`contextlib.contextmanager`, for a block that runs the user's code."""
    make = contextlib.contextmanager(generator)

    @wraps(generator)
    def manager(*args: P.args, **kwargs: P.kwargs) -> _FromGenerator[T]:
        return _FromGenerator(lambda: make(*args, **kwargs))

    return manager
