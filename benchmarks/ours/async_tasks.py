"""The tasks whose steps run side by side."""

import asyncio
import time

from benchmarks.ours.tasks import REPLAYS, Ping, Replayed, identity
from durable_tasks import AsyncContext, Context, current_step, task

SLOW_SECONDS = 1.0
LOOK_EVERY = 0.001


async def one() -> int:
    return 1


async def clock() -> float:
    return time.time()


async def slow() -> list[float]:
    """Returns when it began and when it ended."""
    began = time.time()
    await asyncio.sleep(SLOW_SECONDS)
    return [began, time.time()]


def until_cancelled(number: int) -> None:
    """It writes to the log, since a cancelled step's result is dropped."""
    step = current_step()
    print(f"running {number}\n", end="", flush=True)
    while not step.cancelled:
        time.sleep(LOOK_EVERY)
    print(f"stopped {number} at {time.time()}\n", end="", flush=True)


@task
async def gathered(ctx: AsyncContext, count: int) -> int:
    return sum(await asyncio.gather(*(ctx.step("step", one) for _ in range(count))))


@task
async def slow_steps(ctx: AsyncContext, count: int) -> list[list[float]]:
    return await asyncio.gather(*(ctx.step("slow", slow) for _ in range(count)))


@task
async def slow_step(ctx: AsyncContext, number: int) -> list[float]:
    return await ctx.step("slow", slow)


@task
def stoppable(ctx: Context, number: int) -> str:
    work = ctx.spawn("work", until_cancelled, number)
    winner = ctx.wait_for_any("race", work=work, stop=Ping.where(number=number))
    work.cancel()
    return winner.key


@task
async def async_stoppable(ctx: AsyncContext, number: int) -> str:
    work = await ctx.spawn("work", until_cancelled, number)
    winner = await ctx.wait_for_any("race", work=work, stop=Ping.where(number=number))
    await work.cancel()
    return winner.key


@task
async def replayed_gathered(ctx: AsyncContext, count: int) -> Replayed:
    began = time.time()
    ran_at = await asyncio.gather(*(ctx.step("step", clock) for _ in range(count)))
    return await _replay(ctx, began, ran_at)


@task
async def replayed_in_turn(ctx: AsyncContext, count: int) -> Replayed:
    began = time.time()
    ran_at = [await ctx.step("step", clock) for _ in range(count)]
    return await _replay(ctx, began, ran_at)


async def _replay(ctx: AsyncContext, began: float, ran_at: list[float]) -> Replayed:
    runs = []
    for number in range(REPLAYS):
        await ctx.wait_for_event("again", Ping.where(number=number))
        runs.append(await ctx.step("times", identity, [began, time.time()]))
    return {"steps": len(ran_at), "last_step_at": max(ran_at), "runs": runs}
