"""A way to the server on which each round trip takes a millisecond longer."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

import psycopg

from benchmarks.background import background
from benchmarks.checks import until
from scripts.postgres import Cluster
from scripts.postgres.cluster import free_port

ADDED_SECONDS = 0.001
PROBES = 200


class Detour(NamedTuple):
    port: int
    # Measured, not assumed.
    added_seconds: float


def via(url: str, port: int) -> str:
    address, _, name = url.rpartition("/")
    return f"{address.rpartition(':')[0]}:{port}/{name}"


@contextmanager
def detour(cluster: Cluster) -> Iterator[Detour]:
    # The two extra hops and a late timer add time of their own, so it holds for that much less.
    with _proxy(cluster, ADDED_SECONDS) as trial:
        excess = min(max(trial.added_seconds - ADDED_SECONDS, 0), ADDED_SECONDS / 2)
    with _proxy(cluster, ADDED_SECONDS - excess) as corrected:
        yield corrected


@contextmanager
def _proxy(cluster: Cluster, hold: float) -> Iterator[Detour]:
    port = free_port()
    arguments = map(str, (port, cluster.port, hold))
    with background([sys.executable, "-m", "benchmarks.delay_proxy", *arguments]) as proxy:

        def listening() -> bool:
            proxy.require_running()
            return "listening" in proxy.log.read_text()

        until(listening)
        yield Detour(port, _round_trip(via(cluster.url(), port)) - _round_trip(cluster.url()))


def _round_trip(url: str) -> float:
    times = []
    with psycopg.connect(url, autocommit=True) as connection:
        for _ in range(PROBES):
            began = time.perf_counter()
            connection.execute("SELECT 1")
            times.append(time.perf_counter() - began)
    return median(times)
