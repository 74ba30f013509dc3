"""The branches of a recorded wait: what each listened for, and how it fared."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from durable_tasks.insight import stored
from durable_tasks.insight.stored import Phrase
from durable_tasks.models import Step
from durable_tasks.states import Kind, Outcome
from durable_tasks.storage.wait_changes import stored_arrivals

# A race may have thousands. Past this many, a few more are shown only if they won.
MAX_SHOWN = 25

# The continuation, then the four parts of an `Address`.
Place = tuple[Any, ...]
Sources = Mapping[Place, Step]


@dataclass(frozen=True)
class Branch:
    name: str
    awaits: Phrase
    # "won", "lost", "arrived", "missed", "expired", "waiting", or empty where none applies.
    state: str
    brought: Phrase | None = None


def is_wait(step: Step) -> bool:
    return step.kind in (Kind.WAIT, Kind.RACE, Kind.WAIT_FOR_ALL, Kind.WAIT_FOR_SOME)


def load_sources(steps: Iterable[Step]) -> Sources:
    """The calls that made the branches of one execution's waits, and the first event of each.

    A handle's filter is stored with the call that made it, which may be on another page.
    """
    waits = [step for step in steps if is_wait(step)]
    places = []
    for wait in waits:
        with suppress(*stored.MALFORMED):
            places += [_place(wait, described, 0) for described in _shown(wait)]
    if not places:
        return {}
    found = Step.objects.filter(
        execution=waits[0].execution_id,
        continuation__in={place[0] for place in places},
        key__in={place[1] for place in places},
        occurrence__in={place[2] for place in places},
        ordinal__in=(0, 1),
    ).only("continuation", "key", "occurrence", "branch", "ordinal", "detail", "deadline")
    return {(s.continuation, s.key, s.occurrence, s.branch, s.ordinal): s for s in found}


def read(wait: Step, sources: Sources) -> tuple[list[Branch], int]:
    """The branches to show, with the timeout last, and how many are left out."""
    arrivals = _arrivals(wait)
    branches = [
        Branch(
            described["name"],
            _awaits(described, sources.get(_place(wait, described, 0))),
            _state(wait, described, described["name"] in arrivals, sources),
            _brought(arrivals.get(described["name"])),
        )
        for described in _shown(wait)
    ]
    left_out = len(_described(wait)) - len(branches)
    if wait.deadline and branches:
        branches.append(Branch("timeout", Phrase(time=wait.deadline), _timeout_state(wait)))
    return branches, left_out


def verdict(wait: Step) -> Phrase | None:
    """How a settled wait came out."""
    arrivals = _arrivals(wait)
    if wait.kind == Kind.RACE and arrivals:
        return Phrase(f"Won by {next(iter(arrivals))}")
    if wait.kind in (Kind.WAIT_FOR_ALL, Kind.WAIT_FOR_SOME) and wait.detail:
        needed = json.loads(wait.detail)["needed"]
        settled = wait.result is not None
        return Phrase(f"Got {len(arrivals):,} of {needed:,}" if settled else f"Needs {needed:,}")
    return None


def _described(wait: Step) -> list[dict[str, Any]]:
    # One that was cancelled before it could register has no detail.
    return json.loads(wait.detail)["branches"] if wait.detail else []


def _arrivals(wait: Step) -> dict[str, dict[str, Any]]:
    return {arrival["branch"]: arrival for arrival in stored_arrivals(wait.result)}


def _shown(wait: Step) -> list[dict[str, Any]]:
    described, arrivals = _described(wait), _arrivals(wait)
    late_winners = [branch for branch in described[MAX_SHOWN:] if branch["name"] in arrivals]
    return described[:MAX_SHOWN] + late_winners[:MAX_SHOWN]


def _place(wait: Step, described: dict[str, Any], ordinal: int) -> Place:
    key, occurrence, branch, _ = described["source"]
    return wait.continuation, key, occurrence, branch, ordinal


def _awaits(described: dict[str, Any], source: Step | None) -> Phrase:
    if "interest" in described:
        return stored.interest(described["interest"])
    if source and described["kind"] == Kind.TIMER:
        return Phrase("a timer set for", time=source.deadline)
    if source is None or source.detail is None:
        return Phrase("the handle", repr(described["source"][0]))
    interest = json.loads(source.detail)["interest"]
    return stored.interest(interest, is_map=described["kind"] == Kind.MAP)


def _state(wait: Step, described: dict[str, Any], counted: bool, sources: Sources) -> str:
    if wait.status == Outcome.OPEN:
        # A mailbox's first event may have been taken by an earlier wait.
        holds_event = described["kind"] != Kind.LISTEN and _place(wait, described, 1) in sources
        return "arrived" if holds_event else "waiting"
    if wait.status not in (Outcome.SUCCEEDED, Outcome.TIMED_OUT):
        return ""
    if wait.kind == Kind.RACE:
        return "won" if counted else "lost"
    return "arrived" if counted else "missed"


def _timeout_state(wait: Step) -> str:
    is_a_race = wait.kind == Kind.RACE
    if wait.status == Outcome.TIMED_OUT:
        return "won" if is_a_race else "expired"
    if wait.status == Outcome.OPEN:
        return "waiting"
    return "lost" if is_a_race and wait.status == Outcome.SUCCEEDED else ""


def _brought(arrival: dict[str, Any] | None) -> Phrase | None:
    if arrival is None or arrival["payload"] is None:
        return None
    return stored.delivery(arrival["event_name"], arrival["payload"])
