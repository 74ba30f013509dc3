"""Waiting for the workers to declare the trigger and the schedule, and pausing the schedule."""

from tests.chaos.ledger import Ticking
from tests.chaos.patience import until
from tests.chaos.servers import Servers
from tests.chaos.wrong_clock import true_time

_DECLARED = "SELECT 1 FROM durable_tasks_trigger, durable_tasks_schedule"
_CAUGHT_UP = "SELECT 1 FROM durable_tasks_schedule WHERE next_tick > to_timestamp(%s)"


def until_declared(servers: Servers) -> float:
    """An event that is dispatched before then starts nothing. Returns the time."""
    until("the trigger and the schedule", lambda: servers.sql(_DECLARED))
    return true_time()


def pause_schedule(servers: Servers, launched_at: float, declared_at: float) -> Ticking:
    """So that the run can come to rest. A pause skips what is due, so that has to start first."""
    pausing_at = true_time()
    until("the schedule to catch up", lambda: servers.sql(_CAUGHT_UP, [pausing_at]))
    servers.sql("UPDATE durable_tasks_schedule SET paused = true")
    return Ticking(launched_at, declared_at, pausing_at, true_time())
