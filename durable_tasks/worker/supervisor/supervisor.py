"""Keeps a number of worker processes running, and stops them together."""

import logging
import math
import queue
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from durable_tasks.worker.supervisor.child import Child
from durable_tasks.worker.supervisor.reaper import Reaper

logger = logging.getLogger("durable_tasks")

_WATCH_INTERVAL = 0.05
# A child that lived this long was not in a crash loop.
_STEADY_AFTER = 30.0
_MAX_RESTART_DELAY = 30.0
# What a child gets beyond its shutdown timeout, to hand its claims back and exit.
_GRACE = 5.0
_LAST_REAP_TIMEOUT = 3.0
_BURST_FAILED_STARTS = 3


def restart_delay(crashes_in_a_row: int) -> float:
    if crashes_in_a_row <= 1:
        return 0
    return min(0.125 * 2.0 ** min(crashes_in_a_row, 16), _MAX_RESTART_DELAY)


@dataclass(eq=False)
class _Slot:
    """The place of one worker, which a succession of processes fills."""

    child: Child | None = None
    start_at: float = 0
    crashes: int = 0
    failed_starts: int = 0


class Supervisor:
    def __init__(
        self, command: Sequence[str], processes: int, *, burst: bool, shutdown_timeout: float
    ) -> None:
        self._command = command
        self._slots = [_Slot() for _ in range(processes)]
        self._burst = burst
        self._shutdown_timeout = shutdown_timeout
        self._reaper = Reaper()
        # A SimpleQueue is the one thing that a signal handler can safely touch.
        self._requests: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopping = False
        self._kill_at = math.inf
        self._gave_up = False

    def request_stop(self) -> None:
        """The first request lets running steps finish, and a second does not."""
        self._requests.put(None)

    def forget_crashes(self) -> None:
        """Start whatever is backing off now, since its cause may be gone."""
        for slot in self._slots:
            slot.start_at = slot.crashes = 0

    def problems(self) -> list[str]:
        """Why some of the workers cannot make progress."""
        found = []
        for slot in self._slots:
            if child := slot.child:
                found += [f"process {child.pid}: {problem}" for problem in child.problems()]
            else:
                found.append("a process is waiting to be started")
        return found

    def run(self) -> bool:
        """Until every child has stopped. Returns False if a burst's could not start."""
        self._reaper.start()
        while self._slots:
            self._slots = [slot for slot in self._slots if self._tend(slot)]
            self._reaper.cut_if_hanging()
            with suppress(queue.Empty):
                self._requests.get(timeout=_WATCH_INTERVAL)
                self._pass_stop_on()
        self._reaper.finish(_LAST_REAP_TIMEOUT)
        return not self._gave_up

    def _tend(self, slot: _Slot) -> bool:
        """Returns whether the slot is still needed."""
        child = slot.child
        if child is None:
            if self._stopping:
                return False
            # A burst would find nothing to do while the dead still hold their claims.
            if time.monotonic() >= slot.start_at and (self._reaper.idle or not self._burst):
                self._fill(slot)
        elif child.has_ended():
            slot.child = None
            if child.worker_id:
                self._reaper.reap(child.worker_id)
            if child.said_goodbye:
                return not self._burst
            if time.monotonic() - child.started_at > _STEADY_AFTER:
                slot.crashes = 0
            what = f"Process {child.pid} {child.how_it_ended()}"
            self._back_off(slot, what, had_started=child.worker_id is not None)
        elif time.monotonic() > self._kill_at:
            child.kill()
        if self._burst and slot.failed_starts >= _BURST_FAILED_STARTS:
            self._gave_up = True
            return False
        return True

    def _fill(self, slot: _Slot) -> None:
        try:
            slot.child = Child(self._command)
        except OSError as error:
            self._back_off(slot, f"A process could not be started: {error}", had_started=False)

    def _back_off(self, slot: _Slot, what: str, *, had_started: bool) -> None:
        slot.crashes += 1
        slot.failed_starts = 0 if had_started else slot.failed_starts + 1
        delay = restart_delay(slot.crashes)
        slot.start_at = time.monotonic() + delay
        if self._stopping:
            logger.warning("%s.", what)
        else:
            logger.error("%s. Another starts %s.", what, f"in {delay:g} s" if delay else "now")

    def _pass_stop_on(self) -> None:
        allowed = _GRACE + (0 if self._stopping else self._shutdown_timeout)
        self._kill_at = min(self._kill_at, time.monotonic() + allowed)
        self._stopping = True
        for slot in self._slots:
            if slot.child:
                slot.child.request_stop()
