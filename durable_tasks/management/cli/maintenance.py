"""`prune`, `check-replay` and `refresh-races`."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.management.base import CommandError

from durable_tasks import conf
from durable_tasks.client import registry
from durable_tasks.insight.words import counted
from durable_tasks.management.cli.options import Options, add_command
from durable_tasks.management.cli.terminal import Terminal
from durable_tasks.models import Execution
from durable_tasks.replay.check import Finding, check_live
from durable_tasks.storage.upkeep import refreshes, retention
from durable_tasks.values.durations import to_timedelta

_EXAMPLES = 3


def add_commands(commands: Any) -> None:
    prune = add_command(commands, "prune", _prune)
    prune.add_argument("--older-than", metavar="DURATION", help="In place of RETENTION.")
    prune.add_argument(
        "--events-older-than", metavar="DURATION", help="In place of EVENT_RETENTION."
    )
    prune.add_argument("--dry-run", action="store_true", help="Count, and remove nothing.")

    add_command(commands, "check-replay", _check_replay, reads=True)

    refresh = add_command(commands, "refresh-races", _refresh_races)
    refresh.add_argument("tasks", nargs="+", metavar="TASK")


def _prune(terminal: Terminal, options: Options) -> None:
    """Remove old executions and events that nothing needs."""
    executions = _age(options["older_than"], "--older-than", conf.get().retention)
    events = _age(options["events_older_than"], "--events-older-than", conf.get().event_retention)
    dry_run = options["dry_run"]
    if executions is None:
        terminal.line("Executions are kept, since RETENTION is not set. Give --older-than.")
    else:
        batches = retention.prune_executions(executions, registry.longest_rate(), dry_run=dry_run)
        _follow(terminal, batches, "execution", dry_run=dry_run)
    if events is None:
        terminal.line("Events are kept, since EVENT_RETENTION is None. Give --events-older-than.")
    else:
        _follow(terminal, retention.prune_events(events, dry_run=dry_run), "event", dry_run=dry_run)


def _age(typed: str | None, flag: str, setting: timedelta | None) -> timedelta | None:
    if typed is None:
        return setting
    age = to_timedelta(typed, flag)
    # Elsewhere that is seconds. Whoever means days by it would lose nearly everything.
    if age and re.fullmatch(r"[\d.\s]+", typed):
        raise CommandError(f"{flag} {typed} has no unit. For days write {typed.strip()}d.")
    return age


def _follow(
    terminal: Terminal, batches: Iterator[retention.Batch], noun: str, *, dry_run: bool
) -> None:
    examined = removed = continuations = 0
    for batch in batches:
        examined, removed = examined + batch.examined, removed + batch.removed
        continuations += batch.continuations
        terminal.progress(f"Examined {counted(examined, f'old {noun}')}")
    terminal.progress(f"Examined {counted(examined, f'old {noun}')}", done=True)
    also = f" and {counted(continuations, 'earlier continuation')}" if continuations else ""
    terminal.line(f"{'Would remove' if dry_run else 'Removed'} {counted(removed, noun)}{also}.")


def _check_replay(terminal: Terminal, options: Options) -> None:
    """Replay every live execution against this code, writing nothing. Fails if any would break."""
    total, checked = Execution.objects.filter(finished_at=None).count(), 0
    groups: dict[tuple[bool, bool, str, str], list[UUID]] = defaultdict(list)
    first: dict[tuple[bool, bool, str, str], Finding] = {}
    # What a body prints is no part of the report.
    with redirect_stdout(sys.stderr):
        for checked, (execution_id, finding) in enumerate(check_live(), 1):
            terminal.progress(f"Replayed {checked:,} of {max(total, checked):,}")
            if finding:
                group = (not finding.breaks, not finding.unchecked, finding.task_name, finding.key)
                groups[group].append(execution_id)
                first.setdefault(group, finding)
    terminal.progress(f"Replayed {counted(checked, 'live execution')}", done=True)

    found: list[dict[str, Any]] = [
        first[group]._asdict() | {"count": len(ids), "examples": ids[:_EXAMPLES]}
        for group, ids in sorted(groups.items())
    ]
    broken = sum(each["count"] for each in found if each["breaks"])
    unchecked = sum(each["count"] for each in found if each["unchecked"])
    if options["as_json"]:
        counts = {"checked": checked, "broken": broken, "unchecked": unchecked}
        terminal.json(counts | {"findings": found})
    else:
        for each in found:
            _print_finding(terminal, each)
        if unchecked:
            terminal.line(
                f"{counted(unchecked, 'execution')} of {checked:,} could not be checked to the "
                "end, and may still break."
            )
        elif not broken:
            terminal.line("No live execution would break.")
    if broken:
        raise CommandError(f"{counted(broken, 'execution')} of {checked:,} would break.")


def _print_finding(terminal: Terminal, found: dict[str, Any]) -> None:
    place = f" at {found['key']!r}" if found["key"] else ""
    verdict = "BREAKS" if found["breaks"] else "UNCHECKED" if found["unchecked"] else "Note"
    terminal.line(f"{verdict}: {found['task_name']}{place}, {counted(found['count'], 'execution')}")
    terminal.line(f"    {found['message']}")
    terminal.line(f"    For example: {', '.join(map(str, found['examples']))}")


def _refresh_races(terminal: Terminal, options: Options) -> None:
    """Have the workers replay these tasks' open races, to take up branches that have changed."""
    refreshes.request([registry.get(name).name for name in options["tasks"]])
    terminal.line("The workers will begin within a minute.")
