"""The options of `run_durable_worker`, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import show, to_timedelta
from durable_tasks.values.names import check_name
from durable_tasks.worker import health
from durable_tasks.worker.worker import DEFAULT_SHUTDOWN_TIMEOUT

# Someone is waiting to try their change.
RELOAD_SHUTDOWN_TIMEOUT = 2.0


@dataclass(frozen=True, slots=True)
class Flags:
    queues: list[str]
    concurrency: int
    burst: bool
    # None without a supervisor.
    processes: int | None
    shutdown_timeout: float
    reload: bool
    health_address: health.Address | None

    @classmethod
    def read(cls, options: Mapping[str, Any]) -> Self:
        queues, processes, reload = options["queue"], options["processes"], options["reload"]
        timeout, address = options["shutdown_timeout"], options["health_port"]
        if reload and options["burst"]:
            raise InvalidValue("--reload waits for changes and --burst exits. Give one of them.")
        if processes is None and reload:
            processes = 1
        if timeout is None:
            timeout = RELOAD_SHUTDOWN_TIMEOUT if reload else DEFAULT_SHUTDOWN_TIMEOUT
        if address is not None:
            address = health.parse_address(address, "--health-port")
        return cls(
            [check_name(q, "--queue") for q in ([queues] if type(queues) is str else queues)],
            _count(options["concurrency"], "--concurrency"),
            options["burst"],
            None if processes is None else _count(processes, "--processes"),
            to_timedelta(timeout, "--shutdown-timeout").total_seconds(),
            reload,
            address,
        )


def _count(value: object, name: str) -> int:
    if not isinstance(value, int):
        raise InvalidValue(f"{name} {show(value)} is not a count. Give an int of 1 or more.")
    if value < 1:
        raise InvalidValue(f"{name} {value} is too low. Give 1 or more.")
    return value
