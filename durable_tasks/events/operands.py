"""Turning the value of a lookup into what an event would hold, or refusing it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, get_args, get_origin

from django.conf import settings
from django.utils.functional import Promise
from pydantic import (
    NaiveDatetime,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)

from durable_tasks.events.conditions import COMPARISONS, Condition
from durable_tasks.events.facts import OPAQUE, rank, token, without_enum
from durable_tasks.events.limits import broken_limit
from durable_tasks.events.lookups import Target
from durable_tasks.events.schema import declared_fields, is_a, union
from durable_tasks.exceptions import InvalidFilter
from durable_tasks.parsing import show
from durable_tasks.values.packing import pack
from durable_tasks.values.refusals import Refusal
from durable_tasks.values.tree import Node, tag_of

MAX_IN = 10_000


def make_condition(target: Target, value: object) -> Condition:
    path, lookup = target.path, target.lookup
    if lookup == "isnull":
        if not isinstance(value, bool):
            raise InvalidFilter(f"{target.label}: __isnull takes True or False, not {show(value)}.")
        lookup, value = "exact" if value else "ne", None
    if lookup == "in":
        nodes = _choices(target, value)
        # A single choice is an equality, which the index can serve.
        return Condition(path, "in", nodes) if len(nodes) > 1 else Condition(path, "exact", *nodes)
    if lookup in COMPARISONS:
        return Condition(path, lookup, _bound(target, value))
    if lookup == "ne" and value is None:
        return Condition(path, lookup, None)
    return Condition(path, lookup, _member(target, value))


def _choices(target: Target, values: object) -> list[Node]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise InvalidFilter(
            f"{target.label}: __in takes a list of values, not a {type(values).__name__}."
        )
    given = list(islice(values, MAX_IN + 1))
    if not given:
        raise InvalidFilter(f"{target.label}: an empty __in can never match. Give it a value.")
    if len(given) > MAX_IN:
        raise InvalidFilter(
            f"{target.label}: __in takes at most {MAX_IN:,} values. "
            "Filter on a field that they share, such as a batch id."
        )
    nodes = [_member(target, value) for value in given]
    if isinstance(values, set | frozenset):
        nodes.sort(key=token)  # The same text in every process.
    return list({token(node): node for node in nodes}.values())


def _member(target: Target, value: object) -> Node:
    """A value that the field could equal."""
    if value is None:
        if target.nullable:
            return None
        raise InvalidFilter(f"{target.label} is never None. Give a value, or make it optional.")
    coerced = _coerce(target, value, widened=False)
    if limit := broken_limit(target.event_class, target.path, coerced):
        raise InvalidFilter(
            f"{target.label} cannot be {show(value)}: it is declared with {limit}. "
            "Give a value within that limit."
        )
    node = _store(target, coerced)
    if token(node) == OPAQUE:
        raise InvalidFilter(
            f"{target.label} cannot be compared with {show(value)}: NaN, secrets and whole "
            "objects equal nothing in a filter. Compare a plain value or a nested field."
        )
    return _without_classes(node)


def _bound(target: Target, value: object) -> Node:
    """A value that the field could be compared with, though perhaps never equal."""
    node = None if value is None else _store(target, _coerce(target, value, widened=True))
    ranked = rank(node)
    if target.lookup == "startswith" and not (ranked and ranked[0] == "text"):
        raise InvalidFilter(
            f"{target.label} cannot start with {show(value)}. "
            "Use __startswith with text, on a field that holds text."
        )
    if ranked is None:
        raise InvalidFilter(
            f"{target.label} cannot be compared with {show(value)}, which has no order. "
            f"Give __{target.lookup} a number, text, a date or a time."
        )
    return _without_classes(node)


def _coerce(target: Target, value: object, widened: bool) -> object:
    exact, wide = _adapters(target)
    try:
        return (wide if widened else exact).validate_python(value)
    except ValidationError as error:
        if isinstance(value, Promise) and hasattr(value, "casefold"):  # Lazy text.
            return _coerce(target, str(value), widened)
        # Pydantic takes "1" for an int, but not for `Literal[1, 2]`.
        with suppress(ValidationError):
            return exact.validate_python(wide.validate_python(value))
        reasons = "; ".join(dict.fromkeys(problem["msg"] for problem in error.errors()))
        raise InvalidFilter(f"{target.label} cannot be {show(value)}. {reasons}.") from None


@lru_cache(maxsize=4096)
def _adapters(target: Target) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    """One for the field's own types, and one in which choices give way to their values' types."""
    if any(is_a(kind, (SecretStr, SecretBytes, Secret)) for kind in target.kinds):
        raise InvalidFilter(
            f"{target.label} is a secret, and filters are shown in logs and the admin. "
            "Filter on an id instead."
        )
    kinds = [kind for kind in target.kinds if not _holds_objects(kind)]
    if not kinds:
        fields = [name for kind in target.kinds for name in declared_fields(kind) or ()]
        example = f", as in {'__'.join((*target.path, fields[0]))}=" if fields else ""
        raise InvalidFilter(
            f"{target.label} cannot be compared as a whole. Filter on a plain field{example}."
        )
    try:
        wide = [wider for kind in kinds for wider in _widen(kind)]
        return TypeAdapter(union(kinds)), TypeAdapter(union(wide))
    except PydanticUserError:
        raise InvalidFilter(
            f"{target.label} has a type that filters cannot compare. Filter on another field."
        ) from None


def _holds_objects(kind: Any) -> bool:
    """Coercing to a model would run its validators."""
    return declared_fields(kind) is not None or any(map(_holds_objects, get_args(kind)))


def _widen(kind: Any) -> list[Any]:
    if get_origin(kind) is Literal:
        values, own = list(get_args(kind)), []
    elif is_a(kind, Enum):
        values, own = list(kind), [kind]
    else:
        return [kind]
    types = [type(value.value if isinstance(value, Enum) else value) for value in values]
    return [*own, *(cls for cls in (str, int, float) if cls in types)] or [kind]


def _store(target: Target, value: object) -> Node:
    naive = isinstance(value, datetime) and value.utcoffset() is None
    if naive and settings.USE_TZ and NaiveDatetime not in target.kinds:
        raise InvalidFilter(
            f"{target.label} is compared with the naive datetime {value}, which no aware one "
            "matches. Give it a time zone, or declare the field as pydantic.NaiveDatetime."
        )
    try:
        return pack(value)
    except Refusal as refusal:
        raise InvalidFilter(str(refusal.at(target.label))) from None


def _without_classes(node: Node) -> Node:
    node = without_enum(node)
    if type(node) is list:
        return [_without_classes(item) for item in node]
    if type(node) is not dict:
        return node
    tag, body = tag_of(node)
    if tag == "$enum":
        return {tag: ["", body[1]]}
    if tag in ("", "$tuple", "$dict", "$ordereddict"):
        return {key: _without_classes(item) for key, item in node.items()}
    return node
