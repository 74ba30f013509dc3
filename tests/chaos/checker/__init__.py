"""Judges a run by the documented rules. It shares no code with the engine."""

from tests.chaos.checker import attempts, endings, events, leftovers, races, steps
from tests.chaos.checker.violation import RULES, Violation
from tests.chaos.evidence import Evidence

__all__ = ["RULES", "Violation", "check"]


def check(evidence: Evidence) -> list[Violation]:
    parts = (endings, races, events, steps, attempts, leftovers)
    return [violation for part in parts for violation in part.check(evidence)]
