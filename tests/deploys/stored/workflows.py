"""The project whose rows the snapshots hold. Add to it, but change nothing that is here.

It has a trigger and a schedule, so it is only ever loaded through `snapshot.project()`.
"""

import enum
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, SecretStr

from durable_tasks import (
    Cancelled,
    Event,
    Limit,
    PermanentError,
    Rate,
    Retry,
    StepFailed,
    current_step,
    task,
)

T = TypeVar("T")

# True while a snapshot is being written.
outage = False
# The keys of the steps that have run in this process.
ran = []


class Ping(Event, name="ping"):
    to: str
    number: int = 0


class Signup(Event, name="signup"):
    user: int


class Size(enum.Enum):
    SMALL = "s"


class Right(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass
class Line:
    price: Decimal


class Page(BaseModel, Generic[T]):
    items: list[T]
    cursor: str | None = None


VALUES = [
    *(None, True, 1, -0.0, "é\0", {"b": [1], "a": 2}),
    *("\ud800", 2**2100, float("inf"), b"\0\xff", Decimal("1.50"), UUID(int=7)),
    datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET")),
    *(datetime(2020, 1, 1, tzinfo=UTC), date(2020, 1, 2), time(3, 4), timedelta(1, 2, 3)),
    *((1, 2), {1: 2}, {"$tuple": 1}, OrderedDict(a=1), SecretStr("not a secret")),
    *(Size.SMALL, Right.READ | Right.WRITE, Line(Decimal(2)), Ping(to="nobody")),
    Page[Line](items=[Line(Decimal(3))]),
]


def ping(to):
    return Ping.where(to=to)


def same(value):
    ran.append(current_step().key)
    return value


def call_bank(error):
    step = current_step()
    if outage:
        step.report(first_key=step.idempotency_key)
        raise error("the bank is down")
    return step.idempotency_key, step.attempt


@task
def echo(ctx, value):
    return value


@task
def values(ctx, given):
    stored = [ctx.step("before", same, value) for value in VALUES]
    ctx.sleep("pause", "1h")
    return given, stored


@task
def interrupted(ctx):
    ctx.step("before", same, 1)
    ctx.sleep("pause", "1m")
    return ctx.step("after", same, 2)


@task(retry=Retry(delay="1h", jitter=0))
def backing_off(ctx):
    return ctx.step("charge", call_bank, OSError)


@task(retry=Retry(delay="1h", jitter=0))
def body_backing_off(ctx):
    if outage:
        raise OSError
    return ctx.attempt


@task
def failing(ctx):
    return ctx.step("charge", call_bank, PermanentError)


@task
def settled(ctx):
    """Every kind of record that has an outcome."""
    began = ctx.now()
    try:
        ctx.step("charge", call_bank, PermanentError)
    except StepFailed as failure:
        caught = failure.caused_by(PermanentError)
    box = ctx.listen("box", ping("settled"))
    loser = ctx.subscribe("loser", ping("nobody"))
    ctx.emit("emit", Ping(to="settled", number=3))
    won = ctx.wait_for_any("won", box=box, loser=loser)
    box.close()
    late = ctx.wait_for_any("late", never=ping("nobody"), timeout=0)
    child = ctx.start("child", single, "nobody")
    child.cancel()
    end = ctx.wait_for_any("end", child=child).event
    facts = [caught, won.event.number, late.key, end.status.value, ctx.patched("patch")]
    ctx.sleep("pause", "1h")
    return [*facts, ctx.now("later") - began >= timedelta(hours=1)]


@task
def single(ctx, to):
    return ctx.wait_for_event("ping", ping(to)).number


@task
def filtered(ctx):
    return ctx.wait_for_event("ping", Ping.where(to__startswith="fil", number__gt=5)).number


@task
def buffered(ctx):
    handle = ctx.subscribe("ping", ping("buffered"))
    ctx.sleep("pause", "1h")
    return handle.wait().number


@task
def handle_wait(ctx):
    return ctx.subscribe("ping", ping("handle")).wait("1d").number


@task
def mailbox(ctx, numbers):
    box = ctx.listen("box", ping("mailbox"))
    numbers = [*numbers, box.wait().number]
    if len(numbers) == 1:
        ctx.continue_as_new(numbers)
    ctx.sleep("pause", "1h")
    return [*numbers, box.wait().number, box.wait().number]


@task
def race(ctx, to, timer, timeout):
    handle = ctx.subscribe("handle", ping(f"{to} handle"))
    fires = ctx.timer("timer", timer)
    return ctx.wait_for_any(
        "race", handle=handle, inline=ping(to), timer=fires, timeout=timeout
    ).key


@task
def all_of(ctx):
    return list(ctx.wait_for_all("all", a=ping("all a"), b=ping("all b")))


@task
def some_of(ctx):
    return list(ctx.wait_for_some("some", 2, a=ping("all a"), b=ping("all b"), c=ping("nobody")))


@task
def look_back(ctx):
    ctx.sleep("pause", "1h")
    return ctx.wait_for_event("ping", ping("early").since(ctx.created_at)).number


@task
def parent(ctx):
    return ctx.invoke("child", single, "child")


@task
def nap(ctx, minutes):
    ctx.sleep("pause", f"{minutes}m")
    return minutes


@task
def fan_out(ctx):
    return ctx.map("map", nap, [0, 60, 61], concurrency=1)


@task
def compensating(ctx):
    try:
        ctx.wait_for_event("ping", ping("nobody"))
    except Cancelled:
        ctx.sleep("pause", "1h")
        ctx.step("undo", same, None)


@task(deadline="1h")
def expiring(ctx):
    ctx.wait_for_event("ping", ping("nobody"))


@task(rate=Rate(1, "1h"), concurrency=Limit(1, key=lambda number: number % 2))
def rationed(ctx, number):
    return number


@task(on=Signup)
def welcome(ctx, event):
    return event.user


@task(cron="0 0 * * *")
def nightly(ctx):
    return "nightly"
