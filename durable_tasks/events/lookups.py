"""Reading a keyword such as `customer__tier__in` against an event's class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any, get_args

from durable_tasks.events.facts import Path
from durable_tasks.events.schema import alternatives, declared_fields, is_a
from durable_tasks.exceptions import InvalidFilter
from durable_tasks.values.names import check_name, suggest

LOOKUPS = ("exact", "in", "ne", "gt", "gte", "lt", "lte", "startswith", "isnull")
# Under an untyped field these would be taken for keys, and quietly match nothing.
_ORM_LOOKUPS = {
    *("contains", "icontains", "iexact", "istartswith", "endswith", "iendswith"),
    *("range", "regex", "iregex", "has_key", "has_keys", "has_any_keys", "contained_by"),
}


@dataclass(frozen=True, eq=False)
class Target:
    """What one keyword refers to."""

    event_class: type
    label: str
    path: Path
    lookup: str
    kinds: tuple[Any, ...]
    nullable: bool


@lru_cache(maxsize=4096)
def find_target(cls: type, keyword: str) -> Target:
    try:
        rest = check_name(keyword, "A lookup")
    except ValueError as problem:
        raise InvalidFilter(str(problem)) from None
    path: Path = ()
    kinds: list[Any] = [cls]
    nullable = False
    while True:
        label = ".".join((cls.__name__, *path))
        name = _field_at_start(rest, kinds)
        if name is None and path and rest in LOOKUPS:
            return Target(cls, label, path, rest, tuple(kinds), nullable)
        if name is None:
            name = rest.partition("__")[0]
            if not name or rest in _ORM_LOOKUPS or not any(map(_entries, kinds)):
                raise _unknown(label, name, kinds, top=not path)
        found = [child for kind in kinds for child in _children(kind, name)]
        nullable = nullable or NoneType in found or Any in found
        kinds = [kind for kind in found if kind is not NoneType]
        path = (*path, name)
        rest = "exact" if rest == name else rest[len(name) + 2 :]
        if keyword == "__".join(path):
            return Target(cls, f"{label}.{name}", path, rest, tuple(kinds), nullable)


def _field_at_start(text: str, kinds: list[Any]) -> str | None:
    # Not a split at "__": that would misread `from___in` for a field called `from_`.
    names = [name for name in _names(kinds) if text == name or text.startswith(f"{name}__")]
    return max(names, key=len, default=None)


def _names(kinds: list[Any]) -> list[str]:
    return [name for kind in kinds for name in declared_fields(kind) or ()]


def _children(kind: Any, name: str) -> list[Any]:
    """The types under `name`. Where it may be absent, None is one of them."""
    return (declared_fields(kind) or {}).get(name) or [*_entries(kind), NoneType]


def _entries(kind: Any) -> list[Any]:
    """The types of the values, if this type takes any text as a key."""
    if kind is Any:
        return [Any]
    if not is_a(kind, Mapping) or declared_fields(kind) is not None:
        return []
    keys, values = get_args(kind) if len(get_args(kind)) == 2 else (Any, Any)
    return alternatives(values) if {str, Any} & set(alternatives(keys)) else []


def _unknown(label: str, name: str, kinds: list[Any], top: bool) -> InvalidFilter:
    fields = _names(kinds)
    known = fields if top else [*fields, *LOOKUPS]
    what = "field" if top else "field or lookup" if fields else "lookup"
    if name in known:
        return InvalidFilter(f"Nothing can follow the lookup {name!r} on {label}. End it there.")
    fix = suggest(name, known) or (f" Use one of {', '.join(known)}." if known else "")
    return InvalidFilter(f"{label} has no {what} {name!r}.{fix}")
