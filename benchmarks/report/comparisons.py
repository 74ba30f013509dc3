"""The tables that set this project beside the peers."""

from typing import NamedTuple

from benchmarks.report.figures import Spread, cell, number, spread, table, verdict
from benchmarks.results import Results, Series

OURS = {"ours-tuned": "This project, tuned", "ours-defaults": "This project, defaults"}
PEERS = {"absurd": "Absurd", "dbos": "DBOS", "procrastinate": "Procrastinate"}
SYSTEMS = OURS | PEERS
DELAYED = "-1ms"


class Measure(NamedTuple):
    case: str
    title: str
    figure: str
    # How many times as fast as the best peer this project means to be.
    target: float

    @property
    def lower_is_better(self) -> bool:
        return self.figure.endswith("_ms")

    def lead(self, ours: float, theirs: float) -> float:
        return theirs / ours if self.lower_is_better else ours / theirs


MEASURES = [
    Measure("no-ops", "No-op tasks a second", "rate", 8),
    Measure("steps", "Durable steps a second", "rate", 5),
    Measure("gathered", "Gathered async steps a second", "rate", 5),
    Measure("wake-ups", "Wake-ups a second", "rate", 3),
    Measure("starts", "Single starts a second", "rate", 1.2),
    Measure("latency", "Idle latency, median ms", "median_ms", 1),
    Measure("latency", "Idle latency, p99 ms", "p99_ms", 1),
]


def ratios(results: Results, suffix: str = "") -> str:
    rows, notes = [], []
    for measure in MEASURES:
        entries = results.cases.get(measure.case + suffix, {})
        ours = [name for name in OURS if name in entries]
        for name in ours:
            judged = name == ours[0]
            against = _against_best_peer(measure, entries[name], entries, judged)
            settings = name.removeprefix("ours-")
            figure = cell(entries[name], measure.figure)
            rows.append([measure.title if judged else "", settings, figure, *against])
        if len({series.run for series in entries.values()}) > 1:
            notes.append(f"The figures of `{measure.case}{suffix}` come from more than one run.")
        if failed := [PEERS[n] for n in PEERS if n in entries and entries[n].error]:
            notes.append(f"{' and '.join(failed)} failed in `{measure.case}{suffix}`.")
        added = (spread(series, "added_ms") for series in entries.values())
        notes += [
            f"The proxy added {each.median:.2f} ms to a round trip." for each in added if each
        ]
    workload = "With the delay" if suffix else "Workload"
    header = [workload, "Settings", "This project", "Best peer", "Times as fast", "Target"]
    return f"{table(header, rows)}\n\n{' '.join(dict.fromkeys(notes))}".strip()


def _against_best_peer(
    measure: Measure, series: Series, entries: dict[str, Series], judged: bool
) -> list[str]:
    ours = spread(series, measure.figure)
    peers = {name: s for name in PEERS if (s := spread(entries.get(name), measure.figure))}
    if not ours or not peers:
        return ["", "", ""]
    name = min(peers, key=lambda name: measure.lead(ours.median, peers[name].median))
    best = peers[name]
    lead = measure.lead(ours.median, best.median)
    extremes = [measure.lead(a, b) for a in (ours.low, ours.high) for b in (best.low, best.high)]
    ratio = str(Spread(lead, min(extremes), max(extremes)))
    if not judged:
        return ["", ratio, ""]
    return [f"{PEERS[name]}: {best}", ratio, verdict(f"{measure.target:g}", lead >= measure.target)]


def every_system(results: Results) -> str:
    rows = []
    for suffix in ("", DELAYED):
        for measure in MEASURES:
            entries = results.cases.get(measure.case + suffix, {})
            title = measure.title + (", with the delay" if suffix else "")
            for name in filter(entries.__contains__, SYSTEMS):
                series = entries[name]
                settings = ", ".join(f"`{key}={value}`" for key, value in series.settings.items())
                figure, rounds = cell(series, measure.figure), number(len(series.rounds))
                rows.append([title, SYSTEMS[name], figure, rounds, settings or "defaults"])
                title = ""
    return table(["Workload", "System", "Median (range)", "Rounds", "Settings"], rows)
