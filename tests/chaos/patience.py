"""Bounded waiting."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Many leases, and room for a busy machine.
SECONDS = 40


class GaveUp(Exception):
    """Something that should have happened did not, so the run fails."""


def until(what: str, condition: Callable[[], T], pause: float = 0.05) -> T:
    deadline = time.monotonic() + SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise GaveUp(f"waited {SECONDS} s for {what}")
        time.sleep(pause)
    return value
