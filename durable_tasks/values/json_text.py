"""JSON that a person wrote, read without losing anything that it says."""

import json
from decimal import Decimal
from typing import Any

from durable_tasks.values.refusals import TooDeep


def parse(text: str | bytes, root: str) -> Any:
    """Raises `ValueError`, or a `SerializationError` that calls the value `root`."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_float=_number)
    except RecursionError:
        raise TooDeep().at(root) from None


def _number(text: str) -> float | Decimal:
    """A float, unless that would round an amount."""
    try:
        number, exact = float(text), Decimal(text)
    except ArithmeticError:
        raise ValueError("it has a number whose exponent is too large. Shorten it.") from None
    return number if Decimal(repr(number)) == exact else exact


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key {key!r} twice. Remove one.")
        found[key] = value
    return found
