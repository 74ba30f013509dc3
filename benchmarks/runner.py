"""Runs cases round by round, and stores each figure as it comes."""

import time
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import machine
from benchmarks.cases.case import Case, Entry
from benchmarks.lab import Lab
from benchmarks.report.figures import number
from benchmarks.results import Results, Series


class Runner:
    def __init__(self, lab: Lab, path: Path, rounds: int) -> None:
        self.results = Results.load(path)
        self.failures: list[str] = []
        self._lab = lab
        self._path = path
        self._rounds = rounds
        self._run = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
        self.results.runs[self._run] = machine.describe(lab.cluster)

    def run(self, case: Case, entries: Sequence[Entry]) -> None:
        print(case.name)
        began = time.monotonic()
        sides = [(entry, Series(self._run, dict(entry.settings))) for entry in entries]
        for _ in range(1 if case.once else self._rounds):
            for entry, series in sides:
                if series.error is None:
                    self._measure(case, entry, series)
            # Nobody always runs first, or always after the same other.
            sides = sides[1:] + sides[:1]
        self._lab.drop_kept()
        print(f"  ({time.monotonic() - began:.0f} s)")

    def _measure(self, case: Case, entry: Entry, series: Series) -> None:
        try:
            figures = entry.measure(self._lab)
        except Exception as error:
            traceback.print_exc()
            series.error = type(error).__name__
            self.failures.append(f"{case.name} ({entry.name})")
        else:
            series.rounds.append({name: round(value, 4) for name, value in figures.items()})
            shown = "  ".join(f"{name} {number(value)}" for name, value in figures.items())
            print(f"  {entry.name:18} {shown}")
        self.results.cases.setdefault(case.name, {})[entry.name] = series
        self.results.save(self._path)
