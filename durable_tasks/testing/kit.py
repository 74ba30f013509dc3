"""Drives the real engine by hand."""

from collections import Counter
from datetime import timedelta
from typing import Any, Self
from unittest.mock import Mock
from uuid import UUID

from durable_tasks.client import registry, scope
from durable_tasks.client.handle import ExecutionHandle
from durable_tasks.storage import claims, clock, dispatch, look_backs, timers, workers
from durable_tasks.testing import inspection
from durable_tasks.testing.host import KitHost, Script
from durable_tasks.values.durations import Duration, to_timedelta
from durable_tasks.values.names import check_name

# In one drain. Past these, work is taken to be going round in circles.
MAX_RUNS = 25_000
MAX_RUNS_OF_ONE = 1_000
MAX_TIMER_STOPS = 25_000


class Durable:
    """The test kit. Get it from the `durable` fixture or from `DurableTestMixin`."""

    def __init__(self) -> None:
        self._script = Script()

    def __enter__(self) -> Self:
        scope.explain_stall = inspection.explain_stall
        return self

    def __exit__(self, *exception: object) -> None:
        scope.explain_stall = None
        clock.offset = timedelta(0)

    def drain(self, *, replay_each_step: bool = False) -> None:
        """Run all that is due, until nothing is.

        `replay_each_step` restarts each body after every recorded call, and fails on keys or
        arguments that change and on database writes outside steps.
        """
        __tracebackhide__ = True
        served = claims.Scope(registry.names())
        worker_id = workers.register(served, 1)
        runs: Counter[tuple[str, UUID]] = Counter()
        try:
            while True:
                busy = _dispatch()
                found = claims.claim(worker_id, served, 1)
                if not found.claims and found.suspect_ready:
                    found = claims.claim(worker_id, served, 1, suspect=True)
                if not found.claims and not busy:
                    return
                for claim in found.claims:
                    host = KitHost(self._script, claim, strict=replay_each_step)
                    host.run()
                    runs[claim.task_name, claim.execution_id] += not host.restarted
                    _check_rests(runs, (claim.task_name, claim.execution_id))
        finally:
            KitHost.sign_off(worker_id)

    def advance(self, duration: Duration, *, replay_each_step: bool = False) -> None:
        """Drain, then move the engine's clock, stopping to drain at each timer on the way."""
        __tracebackhide__ = True
        target = clock.offset + to_timedelta(duration)
        for _ in range(MAX_TIMER_STOPS):
            self.drain(replay_each_step=replay_each_step)
            agenda = timers.agenda()
            gap = agenda.next_timer - agenda.now if agenda.next_timer else timedelta.max
            if clock.offset == target and gap > timedelta(0):
                return
            clock.offset += max(min(gap, target - clock.offset), timedelta(0))
        raise AssertionError(
            f"advance({duration!r}) stopped at {MAX_TIMER_STOPS} timers and is not there yet. "
            "A task is looping on a short sleep: advance less far, or make it sleep longer."
        )

    def crash_after(self, key: str) -> None:
        """Once, run that step's function and then lose its record, as a crash would."""
        self._script.crashes.append(check_name(key, "key", 1000))

    def stub_step(self, key: str, return_value: Any = None, side_effect: Any = None) -> Mock:
        """Replace the function of every step with this key. The test fails if none is reached."""
        stub = Mock(name=key, return_value=return_value, side_effect=side_effect)
        self._script.stubs[check_name(key, "key", 1000)] = stub
        self._script.reached.discard(key)
        return stub

    def history(self, handle: ExecutionHandle[Any]) -> list[inspection.Entry]:
        """The execution's recorded calls, in the order in which they were made."""
        return inspection.history(handle.id)

    def waiting_for(self, handle: ExecutionHandle[Any]) -> list[inspection.OpenBranch]:
        """The branches of the wait that the execution is suspended in."""
        return inspection.waiting_for(handle.id)

    def _check_all_reached(self) -> None:
        __tracebackhide__ = True
        script = self._script
        unused = [f"stub_step({key!r})" for key in script.stubs if key not in script.reached]
        unused += [f"crash_after({key!r})" for key in script.crashes]
        if unused:
            ran = ", ".join(map(repr, sorted(script.ran))) or "none"
            raise AssertionError(f"Never reached: {', '.join(unused)}. The steps that ran: {ran}.")


def _dispatch() -> bool:
    """Bring everything but the executions up to date. Returns whether there was anything."""
    agenda = timers.agenda()
    if agenda.has_look_backs:
        look_backs.look_back()
    while agenda.has_events and dispatch.dispatch():
        pass
    if agenda.has_due_timers:
        timers.fire()
    return agenda.has_work


def _check_rests(runs: Counter[tuple[str, UUID]], last: tuple[str, UUID]) -> None:
    __tracebackhide__ = True
    if runs[last] > MAX_RUNS_OF_ONE or len(runs) > MAX_RUNS:
        raise AssertionError(
            f"drain() never comes to rest: {len(runs)} executions have run, and {last[0]} "
            f"({last[1]}) has run {runs[last]} times. Look for a loop that does not sleep or wait."
        )
