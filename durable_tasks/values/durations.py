"""Lengths of time and points in time, as users give them and as people read them."""

from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import to_timedelta

__all__ = ["Duration", "humanize", "to_moment", "to_timedelta"]

Duration: TypeAlias = timedelta | float | str

# A day's margin, so that the moment can be read back in any time zone.
_EARLIEST = datetime.min.replace(tzinfo=UTC) + timedelta(days=1)
_LATEST = datetime.max.replace(tzinfo=UTC) - timedelta(days=1)

# A time, or a duration from the database's now.
Moment = timedelta | datetime


def to_moment(value: object, name: str) -> timedelta | datetime:
    """Read a duration or an aware datetime."""
    if not isinstance(value, datetime):
        return to_timedelta(value, name)
    if value.utcoffset() is None:
        raise InvalidValue(
            f"{name}={value.isoformat()} is a naive datetime. Give it a time zone, "
            "for example with django.utils.timezone.make_aware()."
        )
    if not _EARLIEST <= value <= _LATEST:
        raise InvalidValue(
            f"{name}={value.isoformat()} is at the very end of the calendar. Give a nearer time."
        )
    return value


def humanize(duration: timedelta) -> str:
    """Exact text such as "1h 30m" or "250ms"."""
    if duration < timedelta(0):
        return f"-{humanize(-duration)}"
    if timedelta(0) < duration < timedelta(seconds=1):
        return f"{duration.microseconds / 1000:g}ms"
    minutes, seconds = divmod(duration.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    fraction = f".{duration.microseconds:06}".rstrip(".0")
    amounts = {"d": duration.days, "h": hours, "m": minutes, "s": f"{seconds}{fraction}"}
    return " ".join(f"{n}{unit}" for unit, n in amounts.items() if n not in (0, "0")) or "0s"
