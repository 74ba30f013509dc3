"""Who runs each of the five workloads, with which settings and how much work.

The amounts differ so that every timed part lasts a second or two.
"""

from typing import NamedTuple

from benchmarks.ours.system import Ours
from benchmarks.peers.absurd import AbsurdSystem
from benchmarks.peers.dbos import DBOSSystem
from benchmarks.peers.procrastinate import ProcrastinateSystem
from benchmarks.system import Settings, System


class Contestant(NamedTuple):
    name: str
    kind: type[System]
    amount: int
    settings: Settings


# Like the peers as they are run here, it then logs nothing for a task that succeeds.
TUNED: Settings = {"concurrency": 128, "verbosity": 0}
LATENCY_SAMPLES = 100


def tuned(count: int, concurrency: int = TUNED["concurrency"]) -> Contestant:
    return Contestant("ours-tuned", Ours, count, {**TUNED, "concurrency": concurrency})


def defaults(count: int) -> Contestant:
    return Contestant("ours-defaults", Ours, count, {})


def absurd(count: int, clients: int, batch_size: int) -> Contestant:
    settings = {"clients": clients, "batch_size": batch_size, "poll_interval": 0.05}
    return Contestant("absurd", AbsurdSystem, count, settings)


def dbos(count: int, threads: int, **others: object) -> Contestant:
    settings = {"max_executor_threads": threads, "polling_interval_sec": 0.05}
    return Contestant("dbos", DBOSSystem, count, settings | {"pool_pre_ping": False} | others)


def procrastinate(count: int, workers: int, concurrency: int) -> Contestant:
    settings = {"workers": workers, "concurrency": concurrency}
    return Contestant("procrastinate", ProcrastinateSystem, count, settings)


def _clients_alone(count: int) -> list[Contestant]:
    return [
        defaults(count),
        Contestant("absurd", AbsurdSystem, count, {}),
        Contestant("dbos", DBOSSystem, count * 2 // 3, {"pool_pre_ping": False}),
        Contestant("procrastinate", ProcrastinateSystem, count, {}),
    ]


DIRECT = {
    "no-ops": [
        tuned(15_000),
        defaults(8_000),
        absurd(1_500, clients=2, batch_size=100),
        dbos(1_500, threads=8),
        procrastinate(1_000, workers=4, concurrency=8),
    ],
    "steps": [
        tuned(1_200),
        defaults(600),
        absurd(160, clients=2, batch_size=10),
        dbos(120, threads=2),
    ],
    "wake-ups": [
        tuned(2_000),
        defaults(2_000),
        absurd(1_000, clients=2, batch_size=50),
        dbos(1_000, threads=4, coroutines=True),
    ],
    "starts": _clients_alone(2_400),
    "latency": [
        defaults(LATENCY_SAMPLES),
        Contestant("absurd", AbsurdSystem, LATENCY_SAMPLES, {}),
        Contestant("dbos", DBOSSystem, LATENCY_SAMPLES, {}),
    ],
}

# More round trips have to be in flight when each takes longer.
DELAYED = {
    "no-ops": [
        tuned(12_000, concurrency=256),
        absurd(1_600, clients=8, batch_size=50),
        dbos(1_200, threads=8),
        procrastinate(800, workers=8, concurrency=8),
    ],
    "steps": [
        tuned(1_000, concurrency=256),
        absurd(160, clients=8, batch_size=5),
        dbos(96, threads=8),
    ],
    "wake-ups": [
        tuned(700),
        absurd(700, clients=2, batch_size=50),
        dbos(700, threads=8, coroutines=True),
    ],
    "starts": _clients_alone(700),
}
