"""Suspending an async body cancels nothing, closes nothing and makes no noise."""

import asyncio
import weakref
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import anyio
import pytest

from durable_tasks import Retry, Status, current_step, emit, task
from durable_tasks.models import Execution
from tests.side.async_steps import Trail, silence, strictly_and_in_a_worker
from tests.support.events import Nudged, Replied
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db


@asynccontextmanager
async def reserved(ctx):
    try:
        yield
    finally:
        await ctx.step("clean", note, "clean")


async def in_a_finally(ctx):
    try:
        await ctx.wait_for_event("nudged", Nudged)
    finally:
        await ctx.step("clean", note, "clean")


async def during_a_finally(ctx):
    try:
        await ctx.step("work", int)
    finally:
        await in_a_finally(ctx)


async def in_an_async_with(ctx):
    async with reserved(ctx):
        await ctx.wait_for_event("nudged", Nudged)


async def in_an_exit_stack(ctx):
    async with AsyncExitStack() as stack:
        stack.push_async_callback(ctx.step, "clean", note, "clean")
        await ctx.wait_for_event("nudged", Nudged)


async def in_nested_task_groups(ctx):
    async def inner():
        async with asyncio.TaskGroup() as group:
            group.create_task(in_an_async_with(ctx))

    async with asyncio.TaskGroup() as group:
        group.create_task(inner())
        await ctx.wait_for_event("also", Nudged)


async def in_an_anyio_task_group(ctx):
    async with anyio.create_task_group() as group:
        group.start_soon(in_a_finally, ctx)
        group.start_soon(ctx.wait_for_event, "also", Nudged)


async def in_a_gather_that_returns_exceptions(ctx):
    await asyncio.gather(ctx.wait_for_event("nudged", Nudged), return_exceptions=True)
    await ctx.step("clean", note, "clean")


async def in_as_completed(ctx):
    tasks = [asyncio.create_task(each) for each in (in_a_finally(ctx), asyncio.sleep(0))]
    for each in asyncio.as_completed(tasks):
        await each


async def behind_asyncio_s_shield(ctx):
    await asyncio.shield(in_a_finally(ctx))


async def in_line_for_a_lock(ctx):
    lock = asyncio.Lock()

    async def locked(fn, *args):
        async with lock:
            await fn(*args)

    await asyncio.gather(locked(in_a_finally, ctx), locked(ctx.now))


async def with_a_call_yet_to_be_awaited(ctx):
    later = ctx.step("clean", note, "clean")
    await ctx.wait_for_event("nudged", Nudged)
    await later


async def in_a_generator(ctx):
    async def nudges():
        async with reserved(ctx):
            yield await ctx.wait_for_event("nudged", Nudged)

    async for _ in nudges():
        pass


async def pages(ctx):
    async with reserved(ctx):
        yield await ctx.step("page", int)


async def between_a_generator_s_items(ctx):
    async for _ in pages(ctx):
        await ctx.wait_for_event("nudged", Nudged)


async def with_a_generator_to_close(ctx):
    async with aclosing(pages(ctx)) as each:
        async for _ in each:
            await ctx.wait_for_event("nudged", Nudged)
            break


@pytest.mark.parametrize(
    "place",
    [
        in_a_finally,
        during_a_finally,
        in_an_async_with,
        in_an_exit_stack,
        in_nested_task_groups,
        in_an_anyio_task_group,
        in_a_gather_that_returns_exceptions,
        in_as_completed,
        behind_asyncio_s_shield,
        in_line_for_a_lock,
        with_a_call_yet_to_be_awaited,
        in_a_generator,
        between_a_generator_s_items,
        with_a_generator_to_close,
    ],
)
def test_suspending_cleans_nothing_up_and_leaves_nothing_behind(durable, caplog, place):
    runs = []

    @task
    async def suspending(ctx):
        runs.append(weakref.ref(asyncio.current_task()))
        await place(ctx)

    handle = suspending.start()
    with silence(caplog):
        durable.drain()
    assert (handle.status(), notes()) == (Status.WAITING, [])
    assert "nudged" in durable.waiting_for(handle)
    assert [run() for run in runs] == [None]

    emit(Nudged())
    with silence(caplog):
        durable.drain()
    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["clean"])


def test_a_generator_that_the_body_breaks_out_of_does_its_cleanup(durable, caplog):
    @task
    async def first_page(ctx):
        async for _ in pages(ctx):
            break
        await ctx.sleep("nap", "1h")

    handle = first_page.start()
    with silence(caplog):
        durable.advance("1h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["clean"])


def test_a_generator_streams_a_mailbox(durable):
    async def texts(ctx):
        replies = await ctx.listen("replies", Replied)
        while text := (await replies.wait()).text:
            yield text

    @task
    async def collect(ctx):
        return [await ctx.step("note", note, text) async for text in texts(ctx)]

    handle = collect.start()
    for batch in ([], "ab", ["c", ""]):
        for text in batch:
            emit(Replied(text=text))
        durable.drain(replay_each_step=True)

    assert handle.result(0) == notes() == ["a", "b", "c"]


@strictly_and_in_a_worker
def test_it_stays_running_and_hears_events_until_its_last_attempt_has_ended(settle):
    trail = Trail()

    async def look():
        mine = Execution.objects.filter(id=current_step().execution_id)
        await trail.step("look", after=["heard"])
        return (await mine.aget()).status

    @task
    async def busy(ctx):
        async def hear():
            nudged = await ctx.subscribe("nudged", Nudged)
            await asyncio.gather(nudged.wait(), ctx.step("nudge", lambda: bool(emit(Nudged()))))
            trail.append("heard")
            await ctx.sleep("nap", "1h")

        async def watch():
            ctx.report(status=await ctx.step("look", look))

        await asyncio.gather(hear(), watch())

    handle = busy.start()
    settle()

    assert (handle.progress(), handle.status()) == ({"status": "running"}, Status.WAITING)
    assert trail.count("look began") == 1


def test_it_suspends_for_a_pause_between_attempts_and_wakes_for_what_comes_first(durable):
    def flaky():
        if note(f"attempt {current_step().attempt}") == "attempt 1":
            raise ConnectionError

    @task
    async def patient(ctx):
        async def nap(hours):
            await ctx.sleep("nap", f"{hours}h")
            await ctx.step("woke", note, f"woke after {hours}")

        slowly = Retry(attempts=2, delay="2h", max_delay="2h", jitter=0)
        await asyncio.gather(nap(1), ctx.using(retry=slowly).step("flaky", flaky), nap(3))

    handle = patient.start()
    durable.advance("3h")

    assert handle.status() == Status.SUCCEEDED
    assert notes() == ["attempt 1", "woke after 1", "attempt 2", "woke after 3"]
