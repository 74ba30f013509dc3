"""Cron expressions, and the instants that they stand for."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from django.conf import settings

from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import show

MAX_CATCH_UP = 10_000
# A tick that is no later than this was not missed, even with `catch_up=0`.
_ON_TIME = timedelta(minutes=1)

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
# From the day of week back to the second: each field's values, and their names.
_FIELDS: list[tuple[range, list[str]]] = [
    (range(7), _WEEKDAYS),
    (range(1, 13), _MONTHS),
    (range(1, 32), []),
    (range(24), []),
    (range(60), []),
    (range(60), []),
]
_RANGE = re.compile(r"(\d{1,2}|[A-Z]{3})-(\d{1,2}|[A-Z]{3})(?:/([1-9]\d?))?", re.ASCII)
_UP_TO_SUNDAY = re.compile(r"\b([1-7]|MON|TUE|WED|THU|FRI|SAT)-(?:SUN|0+)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Cron:
    """When a task runs. After downtime, the latest `catch_up` missed ticks still do."""

    expr: str
    timezone: str | ZoneInfo | None = None
    catch_up: int = 1


def resolve(cron: "Cron | str") -> Cron:
    """The same in its stored form, with the zone named. Raises `InvalidValue` if it is bad."""
    cron = cron if isinstance(cron, Cron) else Cron(cron)
    if not isinstance(cron.expr, str):
        raise InvalidValue(f"cron={show(cron.expr)} is not text. Write it like '0 9 * * MON-FRI'.")
    if type(cron.catch_up) is not int or not 0 <= cron.catch_up <= MAX_CATCH_UP:
        raise InvalidValue(f"catch_up={show(cron.catch_up)} is not from 0 to {MAX_CATCH_UP}.")
    zone = str(settings.TIME_ZONE if cron.timezone is None else cron.timezone)
    try:
        ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidValue(
            f"timezone={show(zone)} is not a known zone. Use a name like 'Europe/Berlin'."
        ) from None
    expr = " ".join(cron.expr.split())
    rest, space, weekdays = _ALIASES.get(expr.lower(), expr).rpartition(" ")
    # cronsim takes SUN for 0. Changed here and not at each reading, for older workers to follow.
    resolved = Cron(rest + space + _UP_TO_SUNDAY.sub(r"\1-7", weekdays), zone, cron.catch_up)
    try:
        next_tick(resolved, datetime(2000, 1, 1, tzinfo=UTC))
    except (CronSimError, StopIteration) as error:
        problem = _backward_range(resolved.expr) or (
            f"{str(error).lower() or 'it never comes true'}. Its five fields are minute, hour, day "
            "of month, month and day of week, like '0 9 * * MON-FRI'."
        )
        raise InvalidValue(
            f"The cron expression {show(cron.expr)} is not valid: {problem}"
        ) from None
    return resolved


def _backward_range(expr: str) -> str | None:
    """How to write a range that goes round the end of its field, if there is one."""
    fields = expr.upper().split()
    if len(fields) not in (5, 6):
        return None
    for field, (values, names) in zip(reversed(fields), _FIELDS, strict=False):
        places = {str(value): place for place, value in enumerate(values)}
        places |= {name: place for place, name in enumerate(names)}
        for found in filter(None, map(_RANGE.fullmatch, field.split(","))):
            if names is _WEEKDAYS and found[1] == "7" != found[2]:
                return f"the range {found[0]} runs backwards. Write it as 0{found[0][1:]}."
            start, end = (places.get(each.lstrip("0") or "0") for each in found.group(1, 2))
            if start is None or end is None or start <= end:
                continue
            labels = names if found[1] in names else list(map(str, values))
            parts = labels[start:], labels[: end + 1]
            if found[3]:
                fix = [*parts[0], *parts[1]][:: int(found[3])]
            else:
                fix = [f"{part[0]}-{part[-1]}" if part[1:] else part[0] for part in parts]
            return f"the range {found[0]} runs backwards. Write it as {','.join(fix)}."
    return None


def next_tick(cron: Cron, after: datetime) -> datetime:
    return next(_ticks(cron, after))


def due_ticks(cron: Cron, first: datetime, now: datetime) -> list[datetime]:
    """Of the ticks from `first` until now, those that are to run."""
    # After long downtime, skip ahead rather than walk through every tick that was missed.
    recent = takewhile(lambda tick: tick > first, _ticks(cron, now, reverse=True))
    start = next(islice(recent, cron.catch_up + 2, None), first)
    ticks = deque([start], maxlen=max(cron.catch_up, 1))
    ticks.extend(takewhile(lambda tick: tick <= now, _ticks(cron, start)))
    return [tick for tick in ticks if cron.catch_up or now - tick <= _ON_TIME]


def _ticks(cron: Cron, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
    """Strictly in order in UTC, which local times around a clock change are not."""
    start = start.astimezone(UTC)
    # cronsim minds clock changes only with five fields, so it gives the minutes alone.
    seconds = sorted(CronSim(cron.expr, start).seconds, reverse=reverse)
    edge = start.replace(second=0, microsecond=0) + timedelta(seconds=1 if reverse else -1)
    local = edge.astimezone(ZoneInfo(str(cron.timezone)))
    for minute in CronSim(" ".join(cron.expr.split()[-5:]), local, reverse=reverse):
        for second in seconds:
            tick = minute.astimezone(UTC) + timedelta(seconds=second)
            if tick < start if reverse else tick > start:
                start = tick
                yield tick
