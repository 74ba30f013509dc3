"""Messages and streams, beside DBOS's."""

from collections.abc import Callable
from functools import partial

from benchmarks import talking
from benchmarks.cases.case import Case, Entry
from benchmarks.lab import Lab
from benchmarks.ours.lineup import LATENCY_SAMPLES, Contestant, defaults
from benchmarks.ours.system import Ours
from benchmarks.peers.dbos import DBOSSystem
from benchmarks.results import Figures

# About a fast model's tokens a second, and the target's rate.
PACE, FAST_PACE = 200, 10_000


def _dbos(count: int) -> Contestant:
    """Its client listens, and it holds notifications back as briefly as it can."""
    settings = {"use_listen_notify": True, "notification_coalesce_sec": 0.001}
    others = {"pool_pre_ping": False, "polling_interval_sec": 0.05}
    return Contestant("dbos", DBOSSystem, count, settings | others)


def _case(name: str, workload: Callable[..., Figures], *contestants: Contestant) -> Case:
    def measure(lab: Lab, who: Contestant) -> Figures:
        with lab.system(who.kind, who.settings) as system, system.worker():
            return workload(system, lab.size(who.amount))

    return Case(
        name,
        [
            Entry(who.name, partial(measure, who=who), who.settings, is_peer=who.kind is not Ours)
            for who in contestants
        ],
    )


CASES = [
    _case("replies", talking.replies, defaults(LATENCY_SAMPLES), _dbos(LATENCY_SAMPLES)),
    _case("chunks", partial(talking.chunks, rate=0), defaults(100_000), _dbos(2_000)),
    _case("chunks-paced", partial(talking.chunks, rate=PACE), defaults(1_000), _dbos(1_000)),
    _case("chunks-fast", partial(talking.chunks, rate=FAST_PACE), defaults(50_000)),
]
