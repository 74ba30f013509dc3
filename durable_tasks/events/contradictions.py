"""Finding conditions that are each possible, but not together."""

from collections.abc import Sequence
from itertools import permutations

from durable_tasks.events.conditions import Condition
from durable_tasks.events.facts import Facts, rank


def find_contradiction(conditions: Sequence[Condition]) -> list[Condition]:
    """Some conditions that no event can meet at once, or an empty list."""
    if len(conditions) < 2:
        return []
    for condition in conditions:
        if condition.lookup in ("exact", "in"):
            depth = len(condition.path)
            related = [other for other in conditions if other.path[:depth] == condition.path]
            if len(related) > 1 and not _some_choice_fits(condition, related):
                return related
    for low, high in permutations(conditions, 2):
        if low.path == high.path and _nothing_between(low, high):
            return [low, high]
    return []


def _some_choice_fits(condition: Condition, related: list[Condition]) -> bool:
    depth = len(condition.path)
    tests = [other._replace(path=other.path[depth:]).compile() for other in related]
    choices = condition.operand if condition.lookup == "in" else [condition.operand]
    return any(all(holds(facts) for holds in tests) for facts in map(Facts, choices))


def _nothing_between(low: Condition, high: Condition) -> bool:
    if low.lookup not in ("gt", "gte", "startswith") or high.lookup not in ("lt", "lte"):
        return False
    start, end = rank(low.operand), rank(high.operand)
    if start is None or end is None or start[0] != end[0]:
        return True
    closed = low.lookup != "gt" and high.lookup == "lte"
    return bool(start[1] > end[1] if closed else start[1] >= end[1])
