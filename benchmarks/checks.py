"""Waiting for an outcome, and refusing a figure whose work was not done."""

import time
from collections.abc import Callable

PATIENCE = 180.0
# A slow query is asked less often, so that watching takes little from what is watched.
_PAUSE_PER_COST = 40
_LONGEST_PAUSE = 1.0


class WrongOutcome(Exception):
    pass


def require(holds: object, expectation: str) -> None:
    if not holds:
        raise WrongOutcome(f"expected that {expectation}")


def until(condition: Callable[[], object], pause: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        asked = time.monotonic()
        if condition():
            return
        answered = time.monotonic()
        if answered > deadline:
            raise TimeoutError(f"the workload has not finished after {PATIENCE:.0f} s")
        time.sleep(max(pause, min((answered - asked) * _PAUSE_PER_COST, _LONGEST_PAUSE)))
