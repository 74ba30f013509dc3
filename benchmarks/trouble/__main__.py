"""Time unrelated executions beside a troublemaker, on a worker under a memory cap. Linux only."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

import django

from scripts.entry import run_script
from scripts.postgres import temporary_cluster
from scripts.revisions import Revision, exported

# Past a case's own time bound, for one whose client is stuck in a call.
MARGIN_SECONDS = 45


def main() -> int:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.trouble.settings"
    django.setup()
    from benchmarks.trouble.cases import CASES

    options = _parse(CASES)
    with exported(options.at) as revision:
        logs = Path(tempfile.mkdtemp(prefix="durable-tasks-trouble-"))
        print(f"On {revision.name}: the slowest bystander, the worker's peak, the troublemaker.")
        failed = [
            name
            for name in options.cases or CASES
            if not _play(revision, name, CASES[name].seconds + MARGIN_SECONDS, logs)
        ]
    if failed:
        print(f"Failed: {' '.join(failed)}. The workers' logs are kept in {logs}")
    else:
        shutil.rmtree(logs)
    return 1 if failed else 0


def _play(revision: Revision, name: str, seconds: float, logs: Path) -> bool:
    """On a new server, so that no case pays for what the last one wrote."""
    with temporary_cluster() as cluster:
        command = ["benchmarks.trouble.play", name, logs / f"{name}.log"]
        with revision.start(*command, variables={"TROUBLE_DATABASE_URL": cluster.url()}) as case:
            status = case.wait(seconds)
        # A clean stop would first write out all that the case stored.
        cluster.crash()
    if status is None:
        print(f"FAIL  {name:21} did not end within {seconds} s")
    return status == 0


def _parse(cases: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make trouble", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}")
    parser.add_argument("--at", metavar="REV", help="run the package of this git revision")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.cases if name not in cases]:
        parser.error(f"cannot run {unknown[0]!r}. Choose from {', '.join(cases)}.")
    return options


if __name__ == "__main__":
    run_script(main)
