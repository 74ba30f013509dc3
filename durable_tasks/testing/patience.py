"""Telling a step that never ends from one that is merely slow. Only real time can."""

import os
import sys
import time
from traceback import walk_stack

# How often, in seconds, the test's thread looks up while it waits for a step.
TICK = 0.02
# A longer time between two looks was spent in a debugger, or in work that did come to an end.
_LONGEST_GAP = 1.0


def real_time() -> float:
    """In hundredths of a second. freezegun stops the monotonic clock, and not this one."""
    return os.times().elapsed or time.monotonic()


class Patience:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.renew()

    def renew(self) -> None:
        self._left, self._asked_at = self.seconds, real_time()

    def has_run_out(self) -> bool:
        before, self._asked_at = self._asked_at, real_time()
        self._left -= min(self._asked_at - before, _LONGEST_GAP)
        if self._left < 0 and _is_in_the_debugger():
            self.renew()
        return self._left < 0


def _is_in_the_debugger() -> bool:
    frames = (frame for top in sys._current_frames().values() for frame, _ in walk_stack(top))
    return any(
        frame.f_code.co_name == "interaction" and frame.f_globals.get("__name__") == "pdb"
        for frame in frames
    )
