"""anyio's primitives in an async body. Its deadlines are among the refusals."""

import anyio
import pytest

from durable_tasks import Cancelled, Status, emit, task
from tests.side.async_steps import (
    Trail,
    fail_until_mended,
    failure,
    silence,
    strictly_and_in_a_worker,
)
from tests.support.events import Decided, Replied
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db


@strictly_and_in_a_worker
def test_a_task_group_runs_steps_side_by_side(settle):
    trail = Trail()

    @task
    async def meeting(ctx):
        async def meet(name):
            await ctx.step("meet", trail.step, name, after=["a began", "b began"])

        async with anyio.create_task_group() as group:
            for name in "ab":
                group.start_soon(meet, name)

    handle = meeting.start()
    settle()

    assert (handle.status(), len(trail)) == (Status.SUCCEEDED, 4)


@pytest.mark.parametrize(
    "make", [anyio.Lock, lambda: anyio.Semaphore(1), lambda: anyio.CapacityLimiter(1)]
)
def test_a_lock_holds_across_suspensions(durable, make):
    @task
    async def one_by_one(ctx):
        lock = make()

        async def visit(name):
            async with lock:
                await ctx.step("enter", note, f"+{name}")
                await ctx.sleep("stay", "1h")
                await ctx.step("leave", note, f"-{name}")

        async with anyio.create_task_group() as group:
            for name in "ab":
                group.start_soon(visit, name)

    handle = one_by_one.start()
    durable.advance("2h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["+a", "-a", "+b", "-b"])


def test_a_memory_stream_feeds_workers_across_suspensions(durable, caplog):
    @task
    async def pipeline(ctx):
        async def read(send, *, task_status):
            box = await ctx.listen("box", Replied)
            task_status.started()
            async with send:
                while text := (await box.wait()).text:
                    await send.send(text)

        async def work(receive):
            async with receive:
                async for text in receive:
                    await ctx.step("work", note, text)

        send, receive = anyio.create_memory_object_stream()
        async with anyio.create_task_group() as group:
            with receive:
                await group.start(read, send)
                for _ in range(2):
                    group.start_soon(work, receive.clone())

    handle = pipeline.start()
    with silence(caplog):
        for batch in ("", "abc", ["d", ""]):
            for text in batch:
                emit(Replied(text=text))
            durable.drain(replay_each_step=True)

    assert (handle.status(), sorted(notes())) == (Status.SUCCEEDED, list("abcd"))


def test_a_cancel_scope_cancels_steps_and_closes_waits_but_not_in_its_shield(durable):
    trail = Trail()

    @task
    async def racing(ctx):
        async def lose():
            try:
                await ctx.wait_for_event("decided", Decided)
            finally:
                with anyio.CancelScope(shield=True):
                    await ctx.sleep("cool", "1h")
                    await ctx.step("clean", note, "clean")

        async with anyio.create_task_group() as group:
            group.start_soon(lose)
            group.start_soon(lambda: ctx.step("slow", trail.step, "slow", after=["never"]))
            await ctx.step("quick", trail.step, "quick", after=["slow began"])
            group.cancel_scope.cancel()
        return group.cancel_scope.cancel_called

    handle = racing.start()
    durable.drain(replay_each_step=True)
    assert [entry.key for entry in durable.history(handle) if entry.status == "open"] == ["cool"]
    durable.advance("1h", replay_each_step=True)

    assert (handle.result(0), notes(), trail.count("slow began")) == (True, ["clean"], 1)


def test_no_step_begins_in_a_scope_that_is_cancelled(durable):
    @task
    async def late(ctx):
        with anyio.CancelScope() as scope:
            scope.cancel()
            await ctx.step("late", note, "ran")
        await ctx.sleep("nap", "1h")
        return scope.cancelled_caught

    handle = late.start()
    durable.advance("1h", replay_each_step=True)

    assert (handle.result(0), notes()) == (True, [])


def test_tasks_in_scopes_of_their_own_are_cancelled_in_the_same_order_on_every_run(durable):
    seen, litter = [], []

    @task
    async def many(ctx):
        order = []

        async def hold(number):
            with anyio.CancelScope() as scope:
                # So that no two runs have their scopes at the same addresses.
                litter.append(scope)
                try:
                    await anyio.Event().wait()
                finally:
                    order.append(number)

        async with anyio.create_task_group() as group:
            for number in range(12):
                group.start_soon(hold, number)
            await ctx.now()
            group.cancel_scope.cancel()
        seen.append(order)
        await ctx.sleep("nap", "1h")

    many.start()
    durable.advance("1h")

    assert seen[0] == seen[1]


def test_a_retry_reopens_what_a_task_group_cancelled_for_a_failure(durable):
    @task
    async def grouped(ctx):
        async def fail_later():
            await ctx.sleep("nap", "1h")
            await ctx.step("bad", fail_until_mended, "bad")

        async def hear():
            await ctx.step("heard", note, (await ctx.wait_for_event("decided", Decided)).by)

        async with anyio.create_task_group() as group:
            group.start_soon(hear)
            group.start_soon(fail_later)

    handle = grouped.start()
    durable.advance("1h")
    assert "step 'bad' failed" in failure(handle)
    note("mended")
    handle.retry()
    durable.drain()
    emit(Decided(by="me"))
    durable.drain()

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["mended", "bad", "me"])


def test_a_task_group_lets_compensations_and_shields_finish_after_a_cancel(durable):
    @task
    async def booked(ctx):
        async def book(name, cooling):
            try:
                await ctx.sleep(name, "9h")
            except Cancelled:
                if cooling:
                    await ctx.sleep("cool", cooling)
                    await ctx.step("undo", note, name)
                raise

        async def shielded():
            with ctx.shield():
                await ctx.sleep("shielded", "2h")
                await ctx.step("finish", note, "shielded")
            await ctx.step("after", note, "after the shield")

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(book, "quick", None)
                group.start_soon(book, "slow", "1h")
                group.start_soon(shielded)
        except* Cancelled:
            await ctx.step("undo", note, "all")

    handle = booked.start()
    durable.drain()
    handle.cancel()
    durable.advance("2h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["slow", "shielded", "all"])


def test_a_compensation_can_use_a_cancel_scope(durable):
    @task
    async def undoing(ctx):
        async def give_up(scope):
            await ctx.sleep("patience", "1h")
            scope.cancel()

        try:
            await ctx.sleep("main", "9h")
        except Cancelled:
            async with anyio.create_task_group() as group:
                group.start_soon(give_up, group.cancel_scope)
                await ctx.wait_for_event("confirmed", Decided)
            await ctx.step("undo", note, "gave up")
            raise

    handle = undoing.start()
    durable.drain()
    handle.cancel()
    durable.advance("1h")

    assert (handle.status(), notes()) == (Status.CANCELLED, ["gave up"])
