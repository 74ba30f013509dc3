"""`async def` bodies."""

import asyncio

import pytest

from durable_tasks import (
    AsyncContext,
    Cancelled,
    ExecutionFailed,
    Status,
    emit,
    task,
)
from tests.side.async_steps import anote, fail_until_mended
from tests.support.events import Decided, Replied
from tests.support.notes import note, notes


@task
def child(ctx, number):
    return number + 1


def test_every_call_is_awaited(settle):
    @task
    async def everything(ctx):
        assert isinstance(ctx, AsyncContext)
        await ctx.now()
        box, one = await ctx.listen("box", Decided), await ctx.subscribe("one", Decided)
        await ctx.emit("emit", Decided(by="me"))
        spawned, started = await ctx.spawn("spawn", anote, "a"), await ctx.start("c", child, 1)
        ctx.report(at="half")
        found = await asyncio.gather(
            ctx.step("step", note, "b"),
            ctx.using(atomic=True).step("atomic", anote, "c"),
            ctx.invoke("invoke", child, 2),
            ctx.map("map", child, [3, 4]),
            ctx.map("none", child, []),
            spawned.result(),
            started.result(),
            ctx.sleep("sleep", 0),
            ctx.patched("patch"),
        )
        heard = [(await box.wait()).by, (await one.wait()).by]
        await box.close()
        return found, heard, (await ctx.wait_for_any("race", t=await ctx.timer("t", 0))).key

    handle = everything.start()
    settle()

    assert handle.result(0) == (["b", "c", 3, [4, 5], [], "a", 2, None, True], ["me", "me"], "t")
    assert (sorted(notes()), handle.progress()) == (["a", "b", "c"], {"at": "half"})


def test_it_suspends_in_several_waits_and_cleans_nothing_up(settle, caplog):
    @task
    async def two(ctx):
        async def hear(key, kind):
            try:
                return type(await ctx.wait_for_event(key, kind)).__name__
            finally:
                await ctx.step("clean", note, key)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(hear(*each)) for each in (("a", Decided), ("b", Replied))]
        return [each.result() for each in tasks]

    handle = two.start()
    settle()
    assert (handle.status(), notes()) == (Status.WAITING, [])
    emit(Replied())
    settle()
    assert (handle.status(), notes()) == (Status.WAITING, ["b"])
    emit(Decided())
    settle()
    assert handle.result(0) == ["Decided", "Replied"]
    assert not [record for record in caplog.records if record.levelname != "INFO"]


def test_a_retry_runs_the_failed_step_and_what_was_cancelled_for_it(settle):
    @task
    async def grouped(ctx):
        async with asyncio.TaskGroup() as group:
            await ctx.step("first", note, "first")
            heard = group.create_task(ctx.wait_for_event("decided", Decided))
            await ctx.sleep("listening", 0)
            group.create_task(ctx.step("bad", fail_until_mended, "bad"))
        return heard.result().by

    handle = grouped.start()
    settle()
    with pytest.raises(ExecutionFailed, match="step 'bad' failed"):
        handle.result(0)
    emit(Decided(by="meanwhile"))
    note("mended")
    settle()
    handle.retry()
    settle()

    assert (handle.result(0), notes()) == ("meanwhile", ["first", "mended", "bad"])


@pytest.mark.parametrize("in_a_group", [False, True])
def test_every_coroutine_gets_a_cancel_and_compensates(settle, in_a_group):
    @task
    async def booked(ctx):
        async def book(name, undos):
            try:
                await ctx.sleep(name, "1h")
            except Cancelled:
                for number in range(undos):
                    await ctx.step("undo", note, f"{name}{number}")
                raise

        bookings = [book("a", 0), book("b", 2), book("c", 1)]
        if not in_a_group:
            await asyncio.gather(*bookings)
        async with asyncio.TaskGroup() as group:
            for booking in bookings:
                group.create_task(booking)

    handle = booked.start()
    settle()
    handle.cancel()
    settle()

    assert (handle.status(), sorted(notes())) == (Status.CANCELLED, ["b0", "b1", "c0"])
