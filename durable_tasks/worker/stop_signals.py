"""SIGTERM and SIGINT, for the worker's process and for none that a step forks."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_NUMBERS = (signal.SIGTERM, signal.SIGINT)

# The handlers that ours stand in for.
_replaced: dict[int, Any] = {}
_forking = threading.local()


@contextmanager
def calling(stop: Callable[[], None]) -> Iterator[None]:
    """Only the main thread can handle signals. On another, this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    for number in _NUMBERS:
        _replaced[number] = signal.signal(number, lambda *_: stop())
    try:
        yield
    finally:
        _put_back()


def _put_back() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


def _hold() -> None:
    # Or a terminate() right after the fork would still reach our handler, and be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _NUMBERS) if _replaced else None


def _let_through() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_child() -> None:
    _put_back()
    _let_through()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_let_through, after_in_child=_in_child)
