"""Limits such as `Field(gt=0)`, which put some values of a field's type out of reach."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from durable_tasks.events.facts import Path

_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "min_length": lambda value, limit: len(value) >= limit,
    "max_length": lambda value, limit: len(value) <= limit,
}


def broken_limit(cls: Any, path: Path, value: object) -> str | None:
    """The limit, as it was written, that keeps the field from ever holding `value`."""
    for name, limit in _limits(cls, path):
        with suppress(TypeError, ArithmeticError):
            # A default is not validated, so it may lie outside the limits.
            if not _TESTS[name](value, limit) and value != cls.model_fields[path[0]].default:
                return f"{name}={limit!r}"
    return None


@lru_cache(maxsize=4096)
def _limits(cls: Any, path: Path) -> list[tuple[str, Any]]:
    """Only limits that are sure to hold: a validator or a factory can step outside them."""
    field, decorators = cls.model_fields[path[0]], cls.__pydantic_decorators__
    if (
        len(path) > 1
        or field.default_factory
        or decorators.field_validators
        or decorators.model_validators
        or any(type(item).__module__ != "annotated_types" for item in field.metadata)
    ):
        return []
    found = [(name, getattr(item, name, None)) for item in field.metadata for name in _TESTS]
    return [(name, limit) for name, limit in found if limit is not None]
