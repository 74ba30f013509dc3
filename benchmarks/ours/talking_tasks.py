"""The tasks that answer messages or write to a stream."""

import asyncio
import time

from benchmarks.ours.tasks import Ping
from benchmarks.talking import paced
from durable_tasks import AsyncContext, Context, current_step, task

TICKS, TICK_SECONDS = 100, 0.1


@task
def answering(ctx: Context, count: int) -> int:
    for _ in range(count):
        ctx.reply("answer", ctx.wait_for_event("next", Ping), time.time())
    return count


def write(count: int, rate: float) -> int:
    step = current_step()
    for number in paced(count, rate):
        step.write([number, time.time()])
    return count


@task
def writing(ctx: Context, count: int, rate: float) -> int:
    return ctx.step("write", write, count, rate)


async def tick() -> None:
    for number in range(TICKS):
        current_step().write([number, time.time()])
        await asyncio.sleep(TICK_SECONDS)


@task
async def ticking(ctx: AsyncContext, number: int) -> None:
    await ctx.wait_for_event("go", Ping)
    await ctx.step("tick", tick)
