"""The beginnings of an event that would pass a filter, for a person to complete."""

from datetime import timedelta
from typing import Any

from durable_tasks.events.conditions import load_conditions
from durable_tasks.events.facts import without_enum
from durable_tasks.values.tree import Node, tag_of


def draft(conditions: str) -> dict[str, Any]:
    """JSON's types, for each field whose condition names a value that passes it."""
    fields: dict[str, Any] = {}
    for path, lookup, operand in load_conditions(conditions):
        if lookup not in ("exact", "in", "gte", "lte", "startswith"):
            continue
        holder = fields
        for name in path[:-1]:
            if not isinstance(holder.get(name), dict):
                holder[name] = {}
            holder = holder[name]
        # Conditions are sorted, so a field's exact value or list comes before its bounds.
        if path[-1] not in holder or lookup == "in":
            holder[path[-1]] = _plain(operand[0] if lookup == "in" else operand)
    return fields


def _plain(node: Node) -> Any:
    tag, body = tag_of(without_enum(node))
    match tag:
        case "" | "$tuple" if type(body) is list:
            return [_plain(item) for item in body]
        case "" if type(body) is dict:
            return {key: _plain(item) for key, item in body.items()}
        case "$datetime" | "$time" if type(body) is list:
            return body[0]
        case "$timedelta":
            return f"PT{timedelta(*body).total_seconds():f}S"
        case "" | "$decimal" | "$uuid" | "$date" | "$datetime" | "$time" | "$float":
            return body
    return None
