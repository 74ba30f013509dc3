"""Play one case on an empty database, in a process of its own, and print its line."""

import sys
from pathlib import Path

import django
from django.core.management import call_command

from benchmarks.checks import WrongOutcome
from scripts.entry import run_script

# The aim is about two seconds. This leaves room for a machine that is not idle.
SLOWEST_SECONDS = 3


def main() -> int:
    django.setup()
    from benchmarks.trouble.cases import CASES
    from benchmarks.trouble.scene import Scene

    name, log = sys.argv[1:]
    call_command("migrate", verbosity=0)
    scene = Scene(Path(log), CASES[name].seconds)
    try:
        ending, passed = CASES[name].play(scene), True
    except WrongOutcome as wrong:
        ending, passed = f"{wrong} ({scene.statuses()})", False
    times = dict(scene.bystanders.seconds)
    kind = max(times, key=times.__getitem__, default="none")
    seconds = times.get(kind, 0)
    passed = passed and seconds <= SLOWEST_SECONDS
    slowest = f"{seconds:5.2f} s ({kind}; {scene.bystanders.rounds} rounds)"
    print(
        f"{'ok' if passed else 'FAIL':4}  {name:21} {slowest:34}{scene.peak_mb:6,.0f} MB  {ending}"
    )
    return 0 if passed else 1


if __name__ == "__main__":
    run_script(main)
