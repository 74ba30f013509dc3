"""The table about messages and streams."""

from benchmarks.report.figures import cell, number, spread, table, verdict
from benchmarks.results import Results, Series

# A case, its figure, the row's title, and the target: a limit, or DBOS's figure.
_ROWS: list[tuple[str, str, str, str, float]] = [
    ("replies", "median_ms", "From `send` to the reply, median ms", "under", 20),
    ("replies", "p99_ms", "The same, p99 ms", "", 0),
    ("replies", "there_ms", "From `send` to the line after the wait, median ms", "DBOS", 0),
    ("replies", "back_ms", "From there to the reply in hand, median ms", "DBOS", 0),
    ("chunks", "rate", "Chunks a second, from one step to one reader", "at least", 10_000),
    ("chunks-paced", "median_ms", "From a write to the reader, at 200 a second, median ms", "", 0),
    ("chunks-paced", "p99_ms", "The same, p99 ms", "under", 100),
    ("chunks-fast", "p99_ms", "The same at 10,000 a second, p99 ms", "under", 100),
    ("readers", "connections", "Database connections for 1,000 readers", "at most", 5),
    ("readers", "peak_mib", "Their process's peak memory, MiB", "under", 200),
    ("readers", "p99_ms", "From a write to those readers, p99 ms", "", 0),
]


def messages_and_streams(results: Results) -> str:
    rows = []
    for case, figure, title, rule, limit in _ROWS:
        ours, peer = map(results.cases.get(case, {}).get, ("ours-defaults", "dbos"))
        if ours:
            target = _judge(ours, peer, figure, rule, limit)
            rows.append([title, cell(ours, figure), cell(peer, figure), target])
    return table(["Measure", "This project", "DBOS", "Target"], rows)


def _judge(ours: Series, peer: Series | None, figure: str, rule: str, limit: float) -> str:
    if not rule or not (found := spread(ours, figure)):
        return ""
    if rule == "DBOS":
        theirs = spread(peer, figure)
        return verdict("as fast as DBOS", found.median <= theirs.median) if theirs else ""
    value = found.median
    met = {"under": value < limit, "at most": found.high <= limit, "at least": value >= limit}
    return verdict(f"{rule} {number(limit)}", met[rule])
