"""The file of measurements. A run replaces only the entries that it measures."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

DEFAULT_PATH = Path(__file__).with_name("results.json")

# What one round of one entry measured, by name.
Figures = dict[str, float]


@dataclass
class Series:
    """The rounds of one entry of one case, all from the same run."""

    run: str
    settings: dict[str, Any]
    rounds: list[Figures] = field(default_factory=list)
    # The class of the exception that ended it.
    error: str | None = None


@dataclass
class Results:
    # The machine and the versions of each run, by the time at which it began.
    runs: dict[str, dict[str, str]] = field(default_factory=dict)
    cases: dict[str, dict[str, Series]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        stored = json.loads(path.read_text())
        cases = {
            case: {entry: Series(**series) for entry, series in entries.items()}
            for case, entries in stored["cases"].items()
        }
        return cls(stored["runs"], cases)

    def used_runs(self) -> dict[str, dict[str, str]]:
        used = {series.run for entries in self.cases.values() for series in entries.values()}
        return {run: facts for run, facts in self.runs.items() if run in used}

    def save(self, path: Path) -> None:
        # Renamed into place, so that an interrupted run leaves a whole file.
        draft = path.with_name(f"{path.name}.new")
        draft.write_text(json.dumps(asdict(self) | {"runs": self.used_runs()}, indent=1) + "\n")
        draft.replace(path)
