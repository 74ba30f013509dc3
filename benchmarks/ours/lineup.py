"""This project's settings and amounts of work in the workloads. It imports no peer."""

from typing import NamedTuple

from benchmarks.ours.system import Ours
from benchmarks.system import Settings, System


class Contestant(NamedTuple):
    name: str
    kind: type[System]
    amount: int
    settings: Settings


# Like the peers as they are run here, it then logs nothing for a task that succeeds.
TUNED: Settings = {"concurrency": 128, "verbosity": 0}
LATENCY_SAMPLES = 100
STARTS = 2_400


def tuned(count: int, concurrency: int = TUNED["concurrency"]) -> Contestant:
    return Contestant("ours-tuned", Ours, count, {**TUNED, "concurrency": concurrency})


def defaults(count: int) -> Contestant:
    return Contestant("ours-defaults", Ours, count, {})


OURS = {
    "no-ops": [tuned(15_000), defaults(8_000)],
    "steps": [tuned(1_200), defaults(600)],
    "gathered": [tuned(120, concurrency=16), defaults(120)],
    "wake-ups": [tuned(2_000), defaults(2_000)],
    "starts": [defaults(STARTS)],
    "latency": [defaults(LATENCY_SAMPLES)],
    "replays": [defaults(3_000)],
}
