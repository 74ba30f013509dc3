"""Judges a run by the documented rules. It shares no code with the engine."""

from tests.chaos.checker import (
    attempts,
    endings,
    events,
    leftovers,
    limits,
    races,
    steps,
    ticks,
    triggers,
)
from tests.chaos.checker.violation import RULES, Violation
from tests.chaos.evidence import Evidence

__all__ = ["RULES", "Violation", "check"]


def check(evidence: Evidence) -> list[Violation]:
    parts = (endings, races, events, triggers, ticks, limits, steps, attempts, leftovers)
    return [violation for part in parts for violation in part.check(evidence)]
