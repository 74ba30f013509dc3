"""The stored forms of values that have no parts, and need no class of the user's."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic_core import TzInfo

from durable_tasks.values.refusals import Refusal
from durable_tasks.values.tree import Node, has_surrogates

# Python limits conversion between int and decimal text, to as few as 640 digits. Hex is exempt.
_PLAIN_INT_BITS = 2_000


def _pack_str(value: str) -> Node:
    # JSON's own escapes would fuse two adjacent surrogates into one character.
    if has_surrogates(value):
        return {"$str": b64encode(value.encode("utf-8", "surrogatepass")).decode()}
    return value


def _pack_clock(value: datetime | time) -> Node:
    """ISO 8601 text, followed by whatever that cannot say."""
    zone: Any = value.tzinfo
    details: dict[str, Node] = {"fold": 1} if value.fold else {}
    if type(zone) is timezone and not zone.utcoffset(None).microseconds:
        _, *label = zone.__getinitargs__()  # type: ignore[attr-defined]
        if label and not has_surrogates(label[0]):
            details["label"] = label[0]
    elif type(zone) is ZoneInfo and zone.key:
        details["zone"] = zone.key
    elif type(zone) is TzInfo:
        details["pydantic"] = True
    elif zone is not None:
        raise Refusal(
            f"a {type(value).__name__} whose time zone is a {type(zone).__name__}",
            "Convert it to a named zoneinfo.ZoneInfo or to datetime.UTC, with astimezone().",
        )
    return [value.isoformat(), details] if details else value.isoformat()


def _unpack_clock(parse: Callable[[str], Any], body: Node) -> Any:
    if type(body) is str:
        return parse(body)
    text, details = body
    value = parse(text).replace(fold=details.get("fold", 0))
    if "label" in details:
        return value.replace(tzinfo=timezone(value.utcoffset(), details["label"]))
    if "pydantic" in details:
        return value.replace(tzinfo=TzInfo(value.utcoffset().total_seconds()))
    if "zone" in details:
        local = value.replace(tzinfo=ZoneInfo(details["zone"]))
        # If the zone's rules have changed since, keep the instant rather than the wall clock.
        return local if local.utcoffset() == value.utcoffset() else value.astimezone(local.tzinfo)
    return value


# By exact type: a subclass would come back as its base.
PACKERS: dict[type, Callable[[Any], Node]] = {
    str: _pack_str,
    int: lambda value: value if value.bit_length() <= _PLAIN_INT_BITS else {"$int": hex(value)},
    float: lambda value: value if isfinite(value) else {"$float": repr(value)},
    bytes: lambda value: {"$bytes": b64encode(value).decode()},
    Decimal: lambda value: {"$decimal": str(value)},
    UUID: lambda value: {"$uuid": str(value)},
    datetime: lambda value: {"$datetime": _pack_clock(value)},
    time: lambda value: {"$time": _pack_clock(value)},
    date: lambda value: {"$date": value.isoformat()},
    timedelta: lambda value: {"$timedelta": [value.days, value.seconds, value.microseconds]},
}


def packer_for_stand_in(cls: type) -> Callable[[Any], Node] | None:
    """While time is frozen, freezegun's two classes are what `date` and `datetime` name."""
    if cls.__module__ == "freezegun.api":
        return next((PACKERS[base] for base in cls.__mro__ if base in PACKERS), None)
    return None


UNPACKERS: dict[str, Callable[[Node], Any]] = {
    "$str": lambda body: b64decode(body).decode("utf-8", "surrogatepass"),
    "$int": lambda body: int(body, 16),
    "$float": float,
    "$bytes": b64decode,
    "$decimal": Decimal,
    "$uuid": UUID,
    "$datetime": lambda body: _unpack_clock(datetime.fromisoformat, body),
    "$time": lambda body: _unpack_clock(time.fromisoformat, body),
    "$date": date.fromisoformat,
    "$timedelta": lambda body: timedelta(*body),
}
