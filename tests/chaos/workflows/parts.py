"""What the workflows are made of: their events, and steps that trace what they do."""

import asyncio
import inspect
import os
import secrets
import time
from collections.abc import Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connection

from durable_tasks import (
    AsyncContext,
    Context,
    Event,
    EventFilter,
    PermanentError,
    Retry,
    TimedOut,
    current_step,
)
from tests.chaos import trace
from tests.chaos.wrong_clock import true_time

RETRY = Retry(attempts=6, delay="100ms", factor=1)


class Signal(Event, name="signal"):
    """From the client."""

    number: int
    side: str
    label: str
    padding: str = ""


class Notice(Event, name="notice"):
    """From `ctx.emit`."""

    number: int
    sender: str
    label: str


def tracer(ctx: Context | AsyncContext, key: str, atomic: bool = False) -> Callable[[], trace.Ran]:
    """Call this in the body, and what it returns as the first line of the step."""
    execution, asked_at = str(ctx.execution_id), true_time()

    def begin() -> trace.Ran:
        info, token = current_step(), secrets.token_hex(6)
        times = asked_at, true_time()
        ran = trace.Ran(
            execution, key, token, atomic, os.getpid(), *times, info.attempt, info.resume_from
        )
        trace.write(ran)
        if atomic:
            with connection.cursor() as cursor:
                cursor.execute(
                    "INSERT INTO chaos_effect VALUES (%s, %s, %s)", [execution, key, token]
                )
        return ran

    return begin


def traced(
    ctx: Context | AsyncContext, key: str, work: Callable[[], Any], atomic: bool = False
) -> Callable[[], Any]:
    """A step's function, which is async if `work` is."""
    begin = tracer(ctx, key, atomic)

    def run() -> str:
        token = begin().token
        work()
        return token

    async def arun() -> str:
        token = (await sync_to_async(begin)() if atomic else begin()).token
        await work()
        return token

    return arun if inspect.iscoroutinefunction(work) else run


def step(
    ctx: Context,
    key: str,
    work: Callable[[], Any] = lambda: None,
    *,
    atomic: bool = False,
    timeout: float | None = None,
) -> None:
    fn = traced(ctx, key, work, atomic)
    saw(ctx, key, ctx.using(atomic=atomic, timeout=timeout).step(key, fn))


async def astep(
    ctx: AsyncContext, key: str, work: Callable[[], Any] = lambda: None, *, atomic: bool = False
) -> None:
    saw(ctx, key, await ctx.using(atomic=atomic).step(key, traced(ctx, key, work, atomic)))


def saw(ctx: Context | AsyncContext, key: str, value: str | None) -> None:
    trace.write(trace.Saw(str(ctx.execution_id), key, value))


def saw_winner(ctx: Context | AsyncContext, key: str, winner) -> str:
    if isinstance(winner, TimedOut):
        outcome = "timeout"
    else:
        outcome = f"{winner.key} {getattr(winner.event, 'label', 'ended')}"
    saw(ctx, key, outcome)
    return outcome


def signals(number: int, options: dict, **conditions: object) -> EventFilter[Signal]:
    if decoys := options.get("decoys"):
        return Signal.where(number__in=[*range(-decoys, 0), number], **conditions)
    return Signal.where(number=number, **conditions)


def rivals(ctx: Context | AsyncContext, number: int, options: dict) -> list[EventFilter[Signal]]:
    """The filters of a race's branches "a" and "b"."""
    filters = [signals(number, options, side__in=[side, "both"]) for side in "ab"]
    return [each.since(ctx.created_at) if options["since"] else each for each in filters]


def call_out() -> None:
    """Takes time but no CPU, so that a fault finds steps half done."""
    time.sleep(0.08)


async def acall_out() -> None:
    await asyncio.sleep(0.08)


def fail_once() -> None:
    if current_step().attempt == 1:
        raise RuntimeError("planned")


def require_repair(number: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT FROM chaos_repair WHERE number = %s", [number])
        if not cursor.rowcount:
            raise PermanentError("planned")
