"""Two-branch races with a timeout, half won by each branch."""

import time
from functools import partial

from benchmarks.cases.case import Case, Entry
from benchmarks.checks import require
from benchmarks.lab import Lab
from benchmarks.ours.lineup import TUNED
from benchmarks.ours.system import Ours
from benchmarks.ours.tasks import Ping, Pong
from benchmarks.results import Figures
from benchmarks.workloads import suspend
from durable_tasks import emit, emit_many


def races(lab: Lab, count: int, in_bulk: bool) -> Figures:
    numbers = range(lab.size(count))
    events = [(Ping, Pong)[number % 2](number=number) for number in numbers]
    with lab.system(Ours, TUNED) as system, system.worker():
        suspend(system, "racer", numbers)
        began = time.time()
        if in_bulk:
            emit_many(events)
        else:
            for event in events:
                emit(event)
        system.until_count("succeeded", len(numbers))
        seconds = system.span()[1] - began
        winners = [type(event).__name__.lower() for event in events]
        require(system.results() == winners, "each race was won by its event")
        left = system.one("SELECT count(*) FROM durable_tasks_subscription")
        require(left == 0, "no subscription is left")
    return {"rate": len(numbers) / seconds, "seconds": seconds, "count": len(numbers)}


CASES = [
    Case(
        "races",
        [
            Entry("emit", partial(races, count=1_500, in_bulk=False), TUNED),
            Entry("emit_many", partial(races, count=3_000, in_bulk=True), TUNED),
        ],
    )
]
