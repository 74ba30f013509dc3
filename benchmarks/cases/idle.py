"""What a worker at its defaults costs while there is nothing to do."""

import re
import time

from benchmarks.cases.case import Case, Entry
from benchmarks.checks import require
from benchmarks.lab import Lab
from benchmarks.ours.system import Ours
from benchmarks.results import Figures

# A default lease, within which each of a worker's periodic jobs comes round.
SECONDS = 15
SETTLING_SECONDS = 1
# The server logs a request once, however many statements it holds.
REQUEST = re.compile(rb"LOG:  (statement|execute [^:]*):")


def idle(lab: Lab) -> Figures:
    log = lab.cluster.log
    with lab.system(Ours, {}) as system:
        # For connections made from now on, which are the worker's alone.
        name = system.observer.info.dbname
        system.observer.execute(f"ALTER DATABASE {name} SET log_statement = 'all'".encode())
        with system.worker() as worker:
            system.until_workers(1)
            time.sleep(SETTLING_SECONDS)
            began, cpu_before, logged = time.monotonic(), worker.cpu_seconds(), log.stat().st_size
            time.sleep(lab.size(SECONDS))
            cpu, seconds = worker.cpu_seconds() - cpu_before, time.monotonic() - began
            queries = len(REQUEST.findall(log.read_bytes(), logged))
            require(queries, "the server logs the worker's polls")
            return {
                "queries": queries / seconds,
                "cpu_percent": 100 * cpu / seconds,
                "peak_mib": worker.peak_mib(),
                "seconds": seconds,
            }


CASES = [Case("idle", [Entry("ours-defaults", idle)], once=True)]
