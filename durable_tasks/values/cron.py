"""Cron expressions, and the instants that they stand for."""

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
    resolved = Cron(_ALIASES.get(expr.lower(), expr), zone, cron.catch_up)
    try:
        next_tick(resolved, datetime(2000, 1, 1, tzinfo=UTC))
    except (CronSimError, StopIteration) as error:
        raise InvalidValue(
            f"The cron expression {show(cron.expr)} is not valid: "
            f"{str(error).lower() or 'it never comes true'}. Its five fields are minute, hour, day "
            "of month, month and day of week, like '0 9 * * MON-FRI'."
        ) from None
    return resolved


def next_tick(cron: Cron, after: datetime) -> datetime:
    return next(_ticks(cron, after))


def due_ticks(cron: Cron, first: datetime, now: datetime) -> list[datetime]:
    """Of the ticks from `first` until now, those that are to run."""
    # After long downtime, skip ahead rather than walk through every tick that was missed.
    back = CronSim(cron.expr, now.astimezone(ZoneInfo(str(cron.timezone))), reverse=True)
    recent = takewhile(lambda tick: tick > first, (tick.astimezone(UTC) for tick in back))
    start = next(islice(recent, cron.catch_up + 2, None), first)
    ticks = deque([start], maxlen=max(cron.catch_up, 1))
    ticks.extend(takewhile(lambda tick: tick <= now, _ticks(cron, start)))
    return [tick for tick in ticks if cron.catch_up or now - tick <= _ON_TIME]


def _ticks(cron: Cron, after: datetime) -> Iterator[datetime]:
    """Strictly ascending in UTC, which local times around a clock change are not."""
    for local in CronSim(cron.expr, after.astimezone(ZoneInfo(str(cron.timezone)))):
        if (tick := local.astimezone(UTC)) > after:
            after = tick
            yield tick
