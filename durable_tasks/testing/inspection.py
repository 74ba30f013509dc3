"""What an execution has done and waits for, in a form to assert on."""

import json
from dataclasses import dataclass
from datetime import datetime
from textwrap import indent
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.apps import apps

from durable_tasks.client import registry
from durable_tasks.events.predicates import describe
from durable_tasks.replay import waits
from durable_tasks.replay.outcomes import TimedOut, Winner
from durable_tasks.states import LIVE, Kind, Outcome
from durable_tasks.storage.rows import Address
from durable_tasks.testing import clocks
from durable_tasks.values.codec import decode
from durable_tasks.values.errors import ErrorInfo

if TYPE_CHECKING:
    from durable_tasks.models import Execution, Step


@dataclass(frozen=True)
class Entry:
    """One recorded call. `result` is what it returned, or None while it has no such thing."""

    key: str
    occurrence: int
    kind: str
    status: str
    result: Any


class OpenBranch(str):
    """A branch's name, to compare as text, with what it waits for in `description`."""

    description: str

    @property
    def key(self) -> str:
        return str(self)


def history(execution_id: UUID) -> list[Entry]:
    calls = [step for step in _records(execution_id) if step.ordinal <= 0]
    maps = {(step.key, step.occurrence) for step in calls if step.kind == Kind.MAP}
    return [
        Entry(s.key, s.occurrence, s.kind, s.status, _result(s, (s.key, s.occurrence) in maps))
        for s in calls
    ]


def waiting_for(execution_id: UUID) -> list[OpenBranch]:
    records = _records(execution_id)
    by_address = {Address(r.key, r.occurrence, r.branch, r.ordinal): r for r in records}
    listening = set(
        _execution(execution_id).subscriptions.values_list("key", "occurrence", "branch")
    )
    branches = []
    for wait in records:
        if wait.status == Outcome.OPEN and wait.detail:
            for described in json.loads(wait.detail)["branches"]:
                source = Address(*described["source"])
                if described["kind"] == Kind.TIMER or source[:3] in listening:
                    branch = OpenBranch(described["name"])
                    branch.description = _in_words(described, by_address.get(source))
                    branches.append(branch)
    return branches


def explain_stall(execution_id: UUID) -> str:
    explanation = f"result() could never return: {_explain(_execution(execution_id), depth=3)}"
    return "\n".join(filter(None, [explanation, clocks.mismatch()]))


def _explain(execution: "Execution", depth: int) -> str:
    execution_id = execution.id
    lines = [f"{execution.task_name} is {execution.status}."]
    for record in _records(execution_id):
        if record.status == Outcome.OPEN:
            due = f", until {_time(record.deadline)}" if record.deadline else ""
            lines.append(f"It is at the {record.kind} {record.key!r}{due}.")
    lines += [f"  {branch}: {branch.description}" for branch in waiting_for(execution_id)]
    if last := execution.failed_attempts.order_by("id").last():
        lines.append(f"Its last failure: {last}, with {_error(last.error)}")
    live_children = execution.children.filter(status__in=LIVE).order_by("held", "id")
    for child in live_children[:3] if depth else ():
        lines.append(indent(f"Its child {_explain(child, depth - 1)}", "  "))
    if execution.task_name not in registry.names():
        lines.append("No imported task has that name: import its module.")
    elif execution.held:
        lines.append("Its map's concurrency limit holds it back.")
    elif execution.ready_at:
        lines.append("It is ready to run: call durable.drain().")
    elif execution.wake_at:
        lines.append(f"It is next due at {_time(execution.wake_at)}: call durable.advance(...).")
    else:
        lines.append("Bring about what it waits for, then call durable.drain().")
    return "\n".join(lines)


def _execution(execution_id: UUID) -> "Execution":
    found: Execution = apps.get_model("durable_tasks", "Execution").objects.get(id=execution_id)
    return found


def _records(execution_id: UUID) -> "list[Step]":
    execution = _execution(execution_id)
    return list(execution.steps.filter(continuation=execution.continuation).order_by("id"))


def _result(step: "Step", of_map: bool) -> Any:
    if step.kind == Kind.NOW:
        return step.created_at
    if step.kind == Kind.TIMER:
        return step.deadline
    if step.result is None:
        return None
    if step.kind in (Kind.STEP, Kind.CHILD, Kind.MAP, Kind.PATCHED):
        return decode(step.result)
    received = waits.read_arrivals(step.result, {})
    if step.kind == Kind.WAIT:
        value = next(iter(received.values()), None)
        return value[0] if isinstance(value, list) and not of_map else value
    events = waits.as_events(received)
    if step.kind == Kind.RACE:
        return Winner(*events.popitem()) if events else TimedOut()
    return events


def _in_words(described: dict[str, Any], source: "Step | None") -> str:
    if "fires_at" in described:
        return f"a timer at {_time(datetime.fromisoformat(described['fires_at']))}"
    interest = described.get("interest") or json.loads((source and source.detail) or "")["interest"]
    if "target" in interest:
        return f"the end of {interest['target']}"
    return describe(interest["event_name"], interest["conditions"])


def _time(moment: datetime) -> str:
    return moment.isoformat(" ", "seconds")


def _error(stored: str) -> str:
    error = ErrorInfo.loads(stored)
    return f"{error.type}: {error.message}"
