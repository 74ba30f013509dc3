"""The workloads of messages and streams, written once for every system that has both."""

import random
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Protocol

from benchmarks.checks import require
from benchmarks.results import Figures
from benchmarks.workloads import IDLE_GAP, WARM_UP, percentiles


class Talker(Protocol):
    def converse(self, count: int) -> Callable[[int], float]:
        """Start a task that answers `count` messages, each with the time at which it read it.

        Returns a function that sends the message with that number, and waits for its answer.
        """

    def follow(self, count: int, rate: float) -> Iterator[list[float]]:
        """Start a task whose one step writes `[number, time]` at this pace, and read its stream."""


def paced(count: int, rate: float) -> Iterator[int]:
    """That many numbers a second, or with 0 as fast as they are taken."""
    began = time.monotonic()
    for number in range(count):
        if rate and (early := began + number / rate - time.monotonic()) > 0:
            time.sleep(early)
        yield number


def replies(system: Talker, count: int) -> Figures:
    ask, there, back = system.converse(WARM_UP + count), [], []
    for number in range(WARM_UP + count):
        time.sleep(random.uniform(*IDLE_GAP))
        sent = time.time()
        read = ask(number)
        there.append((read - sent) * 1000)
        back.append((time.time() - read) * 1000)
    require(min(there) > 0 and min(back) > 0, "each reply is to the message just sent")
    there, back = there[WARM_UP:], back[WARM_UP:]
    whole = [one + other for one, other in zip(there, back, strict=True)]
    return percentiles(whole) | {"there_ms": median(there), "back_ms": median(back)}


def chunks(system: Talker, count: int, rate: float) -> Figures:
    """The time runs from the first write until the reader has the last chunk."""
    got = [(number, written, time.time()) for number, written in system.follow(count, rate)]
    require([number for number, _, _ in got] == list(range(count)), "each chunk is read in turn")
    seconds = got[-1][2] - got[0][1]
    delays = percentiles([(read - written) * 1000 for _, written, read in got])
    return delays | {"rate": count / seconds, "count": count}
