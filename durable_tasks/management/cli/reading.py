"""`list`, `show` and `stats`: the admin's facts, in the terminal."""

from dataclasses import asdict
from itertools import islice
from typing import Any

from durable_tasks.client.handle import get_execution
from durable_tasks.insight import details, diagnosis, history, listing, reading, stats
from durable_tasks.insight.load import Backlog
from durable_tasks.insight.shares import RaceShares
from durable_tasks.insight.words import roughly
from durable_tasks.management.cli.options import Options, add_command, count, tag
from durable_tasks.management.cli.terminal import Terminal, in_words, when
from durable_tasks.models import Execution
from durable_tasks.states import Status
from durable_tasks.values.durations import to_timedelta


def add_commands(commands: Any) -> None:
    find = add_command(commands, "list", _list, reads=True)
    find.add_argument("--status", choices=Status.values, default="")
    find.add_argument("--task", default="")
    find.add_argument("--queue", default="")
    find.add_argument("--tag", type=tag, action="append", default=[], metavar="NAME=VALUE")
    find.add_argument("--search", default="", help="An id or its start, a tag or a dedupe key.")
    find.add_argument("--since", metavar="DURATION", help="Started at most this long ago.")
    find.add_argument("--limit", type=count, default=50)

    show = add_command(commands, "show", _show, reads=True)
    show.add_argument("id")
    show.add_argument("--limit", type=count, default=200, help="How many of the latest records.")

    add_command(commands, "stats", _stats, reads=True)


def _list(terminal: Terminal, options: Options) -> None:
    """List executions, newest first."""
    ago = options["since"]
    query = listing.Query(
        since=reading.now() - to_timedelta(ago, "--since") if ago else None,
        tags=dict(options["tag"]),
        **{name: options[name] for name in ("status", "task", "queue", "search")},
    )
    found = list(islice(listing.iterate(query), options["limit"]))
    if options["as_json"]:
        terminal.json([_summary(execution) for execution in found])
    elif found:
        rows = [(e.id, e.status, e.task_name, e.queue, when(e.created_at)) for e in found]
        terminal.table(("ID", "STATUS", "TASK", "QUEUE", "CREATED"), rows)
    else:
        terminal.line("No execution matches.")


def _summary(execution: Execution) -> dict[str, Any]:
    names = ("id", "task_name", "queue", "priority", "status", "tags", "dedupe_key", "parent_id")
    return {name: getattr(execution, name) for name in (*names, "created_at", "finished_at")}


def _show(terminal: Terminal, options: Options) -> None:
    """Show an execution and its history."""
    execution = Execution.objects.get(id=get_execution(options["id"]).id)
    facts, state = details.read(execution), diagnosis.read(execution, reading.now())
    calls = execution.steps.filter(continuation=execution.continuation, ordinal__lte=0)
    entries = history.read(list(calls.order_by("-id")[: options["limit"]])[::-1])
    shown: dict[str, Any] = _summary(execution) | {
        "now": state and f"{state.sentence} {state.problem}".strip(),
        "arguments": facts.arguments,
        "progress": facts.progress,
        "result": facts.result,
        "error": facts.error and f"{facts.error.type}: {facts.error.message}",
        "traceback": facts.error and facts.error.traceback,
        "cancel_reason": execution.cancel_reason or None,
        "records_left_out": calls.count() - len(entries),
        "history": [_record(entry) for entry in entries],
    }
    if options["as_json"]:
        terminal.json(shown)
        return
    shown |= {name: when(shown[name]) for name in ("created_at", "finished_at")}
    records, traceback = shown.pop("history"), shown.pop("traceback")
    for name, value in shown.items():
        if value:
            text = ", ".join(value) if isinstance(value, list) else value
            terminal.line(f"{name.replace('_', ' '):<17} {text}")
    _print_history(terminal, records)
    for line in f"\n{traceback}".splitlines() if traceback else ():
        terminal.line(line)


def _record(entry: history.Entry) -> dict[str, Any]:
    step = entry.step
    return {
        "key": step.key,
        "occurrence": step.occurrence,
        "kind": step.kind,
        "state": entry.state,
        "created_at": step.created_at,
        "finished_at": step.finished_at,
        "attempts": step.attempts,
        "summary": entry.why or in_words(entry.summary),
        "error": entry.error and f"{entry.error.type}: {entry.error.message}",
        "branches": [
            {
                "name": branch.name,
                "state": branch.state,
                "awaits": in_words(branch.awaits),
                "brought": in_words(branch.brought) or None,
            }
            for branch in entry.branches
        ],
    }


def _print_history(terminal: Terminal, records: list[dict[str, Any]]) -> None:
    if records:
        terminal.line()
    for record in records:
        outcome = " ".join(filter(None, (record["summary"], record["error"])))
        head = f"{when(record['created_at'])}  {record['kind']} {record['key']!r}"
        terminal.line(f"{head}, {record['state']}{': ' if outcome else ''}{outcome}")
        for branch in record["branches"]:
            brought = f" -> {branch['brought']}" if branch["brought"] else ""
            terminal.line(f"    {branch['state']:<8} {branch['name']}: {branch['awaits']}{brought}")


def _stats(terminal: Terminal, options: Options) -> None:
    """Show backlogs, workers, failures and who wins the races."""
    found = stats.read()
    if options["as_json"]:
        terminal.json(asdict(found))
        return
    pulse = found.pulse
    for problem in found.problems:
        terminal.line(f"! {problem}")
    lag = f", the oldest for {roughly(pulse.outbox.lag)}" if pulse.outbox.count else ""
    terminal.line(f"Events waiting for dispatch: {_amount(pulse.outbox)}{lag}")
    sections: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("QUEUE", "READY", "OLDEST", "RUNNING", "WORKERS"): [
            (
                q.name,
                _amount(q.ready),
                roughly(q.ready.lag) if q.ready.count else "",
                q.running,
                q.workers,
            )
            for q in pulse.queues
        ],
        ("WORKER", "STATE", "RUNNING", "THREADS", "QUEUES"): [
            (
                f"{w.hostname}:{w.pid}",
                "alive" if w.alive else "silent",
                w.running,
                w.concurrency,
                ", ".join(w.queues) or "all",
            )
            for w in pulse.workers
        ],
        ("FAILED", "TASK", "LATEST", "ERROR"): [
            (f.count, f.task_name, f.example_id, f"{f.error_type}: {f.message}"[:120])
            for f in found.failures
        ],
        ("TASK", "RACE", "WON BY"): [(r.task_name, r.key, _winners(r)) for r in found.races],
    }
    for header, rows in sections.items():
        if rows:
            terminal.line()
            terminal.table(header, rows)


def _amount(backlog: Backlog) -> str:
    return f"{backlog.count:,}{'+' if backlog.capped else ''}"


def _winners(race: RaceShares) -> str:
    shares = [f"{name} {wins / race.settled:.0%}" for name, wins in race.wins.items()]
    return ", ".join([*shares, f"{race.open:,} open"])
