"""Reading what people type. A leaf, because both the settings and `values` need it."""

import difflib
import re
import reprlib
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from durable_tasks.exceptions import InvalidValue

# Far enough for any real wait, near enough that adding it to now cannot overflow a datetime.
LONGEST = timedelta(days=365_250)

_MICROSECONDS = {
    unit: size
    for size, units in {
        1: "us µs microsecond microseconds",
        10**3: "ms msec msecs millisecond milliseconds",
        10**6: "s sec secs second seconds",
        60 * 10**6: "m min mins minute minutes",
        3_600 * 10**6: "h hr hrs hour hours",
        86_400 * 10**6: "d day days",
        604_800 * 10**6: "w wk wks week weeks",
    }.items()
    for unit in units.split()
}
_CALENDAR_UNITS = {"mo", "mos", "mon", "month", "months", "y", "yr", "yrs", "year", "years"}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})\s*([a-zµ]+)(?:[\s,]*(?:and\s+)?(?=[0-9.])|$)")
_ISO = re.compile(rf"p((?:{_NUMBER}[ymwd])*)(?:t((?:{_NUMBER}[hms])+))?")

_NOT_A_DURATION = "is not a duration. Give a timedelta, seconds, or text like '90s' or '1h30m'"
_NEGATIVE = "is negative. Give zero or more"
_TOO_LONG = "is over 1,000 years. Give a shorter time"
_CALENDAR = "counts months or years, which vary in length. Give days, like '30d'"

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 100


def show(value: object) -> str:
    """A short `repr` for an error message."""
    try:
        return _repr.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A sentence to append to an error about `name`, or "" if no candidate is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def check_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidValue(f"{name}={show(value)} is not a boolean. Use True or False.")
    return value


def to_interval(value: object, name: str) -> timedelta:
    """Read a duration that must not be zero."""
    if interval := to_timedelta(value, name):
        return interval
    raise InvalidValue(f"{name}={show(value)} is zero. Give a longer time, like '1s'.")


def to_timedelta(value: object, name: str = "duration") -> timedelta:
    """Read a duration: a timedelta, a number of seconds, or text."""
    try:
        if isinstance(value, str):
            return _from_text(value)
        if isinstance(value, timedelta):
            _check_range(value.total_seconds())
            return value
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            _check_range(value)
            return timedelta(seconds=float(value))
        raise InvalidValue(_NOT_A_DURATION)
    except InvalidValue as problem:
        raise InvalidValue(f"{name}={show(value)} {problem}.") from None


def _check_range(seconds: float | Decimal | Fraction) -> None:
    if seconds.is_nan() if isinstance(seconds, Decimal) else seconds != seconds:
        raise InvalidValue("is NaN. Give a number of seconds")
    if seconds < 0:
        raise InvalidValue(_NEGATIVE)
    if seconds > LONGEST.days * 86_400:
        raise InvalidValue(_TOO_LONG)


@lru_cache(maxsize=512)
def _from_text(typed: str) -> timedelta:
    text = typed.strip().lower()
    if not text or len(text) > 200:
        raise InvalidValue(_NOT_A_DURATION)
    if text.startswith("-"):
        raise InvalidValue(_NEGATIVE)
    if re.fullmatch(_NUMBER, text):
        text += "s"
    elif iso := _ISO.fullmatch(text):
        text = iso[1].replace("m", "mo") + (iso[2] or "")
    elif re.fullmatch(rf"{_NUMBER}\s*M", typed.strip()):
        raise InvalidValue("could be months or minutes. Write minutes as 'm', and months as days")
    total = _add_up(text)
    _check_range(total / 10**6)
    return timedelta(microseconds=round(total))


def _add_up(text: str) -> Fraction:
    total, position = Fraction(0), 0
    while part := _PART.match(text, position):
        amount, unit = part.groups()
        if unit in _CALENDAR_UNITS:
            raise InvalidValue(_CALENDAR)
        if unit not in _MICROSECONDS:
            raise InvalidValue(f"has the unknown unit {unit!r}. Use ms, s, m, h, d or w")
        total += Fraction(amount) * _MICROSECONDS[unit]
        position = part.end()
    if not text or position < len(text):
        raise InvalidValue(_NOT_A_DURATION)
    return total
