import asyncio
from datetime import datetime
from typing import assert_type
from uuid import UUID

from durable_tasks import (
    AsyncChildHandle,
    AsyncContext,
    AsyncMailbox,
    AsyncStepHandle,
    AsyncWaitHandle,
    ChildHandle,
    Context,
    ExecutionHandle,
    Finished,
    Retry,
    StepFinished,
    TimedOut,
    Timer,
    Winner,
    task,
)
from tests.types.cases.samples import Decided, Replied, charge, count, fetch, halve, shout


async def an_async_task_gives_what_its_body_returns(ctx: Context) -> None:
    assert_type(shout.start("hi", times=2), ExecutionHandle[str])
    assert_type(count.using(delay="1h").start("hi").result(), int)
    assert_type(count.start_many([("a",)]), list[ExecutionHandle[int]])
    assert_type(await (await count.astart("hi")).aresult(), int)
    assert_type(ctx.start("c", count, "hi"), ChildHandle[int])
    assert_type(ctx.invoke("c", shout, "hi"), str)
    assert_type(ctx.map("m", count, ["hi"]), list[int])

    shout.start()  # type: ignore[call-arg]  # pyright: ignore
    count.start(1)  # type: ignore[arg-type]  # pyright: ignore
    ctx.invoke("c", shout, "hi", tiems=2)  # type: ignore[call-arg]  # pyright: ignore
    ctx.map("m", count, [1])  # type: ignore  # pyright: ignore


def a_body_takes_the_context_of_its_kind() -> None:
    def plain(ctx: AsyncContext) -> None: ...
    async def without_context(number: int) -> None: ...

    task(plain)  # type: ignore[arg-type]  # pyright: ignore
    task(without_context)  # type: ignore[arg-type]  # pyright: ignore
    task(queue="q")(plain)  # type: ignore[arg-type]  # pyright: ignore


def one_context_does_not_pass_for_the_other(plain: Context, awaited: AsyncContext) -> None:
    def helper(ctx: Context) -> None: ...
    def async_helper(ctx: AsyncContext) -> None: ...

    helper(awaited)  # type: ignore[arg-type]  # pyright: ignore
    async_helper(plain)  # type: ignore[arg-type]  # pyright: ignore


async def steps_are_awaited(ctx: AsyncContext) -> None:
    assert_type(await ctx.step("charge", charge, 1, key="k"), bool)
    assert_type(await ctx.step("fetch", fetch, "url"), bytes)
    assert_type(await ctx.using(retry=Retry()).using(atomic=True).step("c", charge, 1), bool)
    assert_type(asyncio.create_task(ctx.step("fetch", fetch, "url")), asyncio.Task[bytes])
    both = await asyncio.gather(ctx.step("charge", charge, 1), ctx.step("fetch", fetch, "url"))
    assert_type(both, tuple[bool, bytes])

    ctx.step("charge", charge, 1)  # type: ignore[unused-coroutine]  # pyright: ignore
    await ctx.step("charge", charge, "1")  # type: ignore  # pyright: ignore
    await ctx.step("fetch", fetch("url"))  # type: ignore  # pyright: ignore
    await ctx.using(atomic=True)  # type: ignore[misc]  # pyright: ignore


async def so_are_spawned_steps(ctx: AsyncContext) -> None:
    assert_type(await ctx.spawn("fetch", fetch, "url"), AsyncStepHandle[bytes])
    handle = await ctx.using(timeout="1m").spawn("charge", charge, 1)
    assert_type(await handle.result("1m"), bool)
    assert_type(await ctx.wait_for_any("r", charged=handle), Winner[StepFinished[bool]])
    await handle.cancel()

    handle.cancel()  # type: ignore[unused-coroutine]  # pyright: ignore
    await handle  # type: ignore[misc]  # pyright: ignore
    await ctx.spawn("charge", charge)  # type: ignore  # pyright: ignore
    await ctx.wait_for_any("r", a=ctx.spawn("c", charge, 1))  # type: ignore  # pyright: ignore


async def and_children(ctx: AsyncContext) -> None:
    child = await ctx.using(detached=True).start("c", count, "hi")
    assert_type(child, AsyncChildHandle[int])
    assert_type(child.id, UUID)
    assert_type(await child.result(), int)
    assert_type(await ctx.wait_for_all("w", child=child), dict[str, Finished[int]])
    assert_type(await ctx.invoke("c", shout, "hi"), str)
    assert_type(await ctx.invoke("c", halve, 1), float)
    assert_type(await ctx.map("m", shout, ["hi"], concurrency=2), list[str])
    await child.cancel("why", force=True)

    child.result()  # type: ignore[unused-coroutine]  # pyright: ignore
    await ctx.start("c", count)  # type: ignore[call-arg]  # pyright: ignore
    await ctx.invoke("c", count, 1)  # type: ignore[arg-type]  # pyright: ignore
    await ctx.map("m", count, [1])  # type: ignore  # pyright: ignore


async def and_waits(ctx: AsyncContext) -> None:
    one, box = await ctx.subscribe("s", Decided), await ctx.listen("l", Replied.where(text=""))
    assert_type(one, AsyncWaitHandle[Decided])
    assert_type(box, AsyncMailbox[Replied])
    assert_type(await one.wait("1h"), Decided)
    assert_type(await box.wait(), Replied)
    assert_type(await ctx.timer("t", "1h"), Timer)
    assert_type(await ctx.wait_for_event("w", Decided, timeout="1h"), Decided)
    assert_type(await ctx.wait_for_any("r", reply=box), Winner[Replied])
    assert_type(await ctx.wait_for_any("r", a=one, timeout=1), Winner[Decided] | TimedOut)
    assert_type(await ctx.wait_for_some("w", 1, a=one, b=Decided), dict[str, Decided])
    await box.close()

    ctx.sleep("nap", 1)  # type: ignore[unused-coroutine]  # pyright: ignore
    await one.close()  # type: ignore[attr-defined]  # pyright: ignore
    await ctx.emit("decided", Decided)  # type: ignore[arg-type]  # pyright: ignore


async def the_rest_of_the_context(ctx: AsyncContext) -> int:
    assert_type(await ctx.now(), datetime)
    assert_type(await ctx.patched("p"), bool)
    assert_type(ctx.execution_id, UUID)
    assert_type(ctx.created_at, datetime)
    assert_type(ctx.attempt, int)
    with ctx.shield():
        ctx.report(done=1)
        ctx.logger.info("shielded")

    async with ctx.shield():  # type: ignore[attr-defined]  # pyright: ignore
        ctx.continue_as_new(1)  # type: ignore[unused-coroutine]  # pyright: ignore
    await ctx.continue_as_new(1)
