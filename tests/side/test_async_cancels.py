"""Cancelling a coroutine of an async body, and cancelling its execution."""

import asyncio
from contextlib import suppress

import pytest

from durable_tasks import Cancelled, Retry, Status, emit, get_execution, task
from tests.side.async_steps import (
    Trail,
    anote,
    auntil,
    failure,
    in_a_group,
    strictly_and_in_a_worker,
)
from tests.side.live import LATER, fail_once
from tests.support.events import Decided, Nudged, Replied
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db


async def first_of(*calls):
    tasks = [asyncio.create_task(call) for call in calls]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for each in pending:
        each.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    return [each.result() for each in tasks if each in done]


together = pytest.mark.parametrize("together", [asyncio.gather, in_a_group])


def statuses(durable, handle):
    return {entry.key: entry.status for entry in durable.history(handle)}


# The body cancels a coroutine.


@strictly_and_in_a_worker
def test_cancelling_a_coroutine_cancels_its_step_for_good(settle):
    trail = Trail()

    @task
    async def hedged(ctx):
        await first_of(
            ctx.step("slow", trail.step, "slow", after=["never"]),
            ctx.step("quick", trail.step, "quick", after=["slow began"]),
        )
        await ctx.step("see", auntil, lambda: "slow cancelled" in trail)
        await ctx.wait_for_event("nudged", Nudged)

    handle = hedged.start()
    settle()
    emit(Nudged())
    settle()

    assert handle.status() == Status.SUCCEEDED
    assert sorted(trail) == ["quick began", "quick ended", "slow began", "slow cancelled"]


def test_cancelling_a_coroutine_closes_its_wait(durable):
    @task
    async def impatient(ctx):
        await first_of(ctx.wait_for_event("decided", Decided), ctx.sleep("patience", "1h"))
        await ctx.wait_for_event("nudged", Nudged)

    handle = impatient.start()
    durable.advance("1h", replay_each_step=True)
    emit(Decided())
    durable.drain()

    assert durable.waiting_for(handle) == ["nudged"]
    assert statuses(durable, handle)["decided"] == "closed"


def test_a_step_that_is_cancelled_between_attempts_gets_no_more(durable):
    def flaky():
        raise ConnectionError(note("tried"))

    @task
    async def impatient(ctx):
        slowly = ctx.using(retry=Retry(attempts=3, delay="2h", max_delay="2h"))
        await first_of(slowly.step("flaky", flaky), ctx.sleep("patience", "1h"))
        await ctx.sleep("nap", "9h")

    handle = impatient.start()
    durable.advance("10h")

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["tried"])


def test_a_step_whose_task_is_cancelled_before_it_began_never_runs(durable):
    @task
    async def fickle(ctx):
        for turns in range(3):
            running = asyncio.create_task(ctx.step("note", note, "ran"))
            for _ in range(turns):
                await asyncio.sleep(0)
            running.cancel()
            await asyncio.wait([running])
        await ctx.sleep("nap", "1h")

    handle = fickle.start()
    durable.advance("1h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.SUCCEEDED, [])


def test_a_cancelled_coroutine_can_clean_up_with_steps_and_waits(durable):
    @task
    async def tidy(ctx):
        async def loser():
            try:
                await ctx.sleep("long", "9h")
            finally:
                await ctx.sleep("cool", "1h")
                await ctx.step("clean", note, "clean")

        await first_of(loser(), ctx.sleep("short", "1h"))
        await ctx.step("after", note, "after")

    handle = tidy.start()
    durable.advance("2h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["clean", "after"])


def test_asyncio_s_shield_keeps_a_step_from_its_coroutine_s_cancel(durable):
    trail = Trail()

    @task
    async def shielding(ctx):
        async def wait(inner):
            await asyncio.shield(inner)

        charge = asyncio.create_task(ctx.step("charge", trail.step, "charge", after=["gave up"]))
        await first_of(wait(charge), ctx.now())
        trail.append("gave up")
        return await charge

    handle = shielding.start()
    durable.drain()

    assert handle.result(0) == "charge"


def test_a_shielded_charge_is_refunded_although_the_cancel_comes_between_its_attempts(durable):
    @task
    async def booking(ctx):
        with ctx.shield():
            paid = asyncio.create_task(ctx.using(retry=LATER).step("charge", fail_once))
        try:
            await asyncio.gather(paid, ctx.sleep("cool-off", "1d"))
        except Cancelled:
            await ctx.step("refund", note, await paid)
            raise

    handle = booking.start()
    durable.drain()
    handle.cancel()
    durable.advance("2h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["second"])


def test_a_group_that_was_left_by_a_cancel_does_not_cancel_its_compensation_later(durable):
    @task(retry=Retry(attempts=1))
    async def tidy(ctx):
        stuck = asyncio.create_task(asyncio.Queue().get())
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.sleep("nap", "1h"))
        except* Cancelled:
            await asyncio.wait([stuck])
            await ctx.step("undo", note, "undone")

    handle = tidy.start()
    durable.drain()
    handle.cancel()
    durable.drain(replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone"])


def test_cancelling_a_wait_on_a_handle_leaves_the_handle_as_it_was(durable):
    trail = Trail()

    @task
    def slow_child(ctx):
        return ctx.wait_for_event("decided", Decided).by

    @task
    async def twice(ctx):
        child, one = await ctx.start("child", slow_child), await ctx.subscribe("one", Decided)
        step = await ctx.spawn("step", trail.step, "step", after=["gave up"])
        await first_of(child.result(), one.wait(), step.result(), ctx.sleep("patience", 0))
        trail.append("gave up")
        return await child.result(), (await one.wait()).by, await step.result()

    handle = twice.start()
    durable.drain()
    emit(Decided(by="me"))
    durable.drain()

    assert handle.result(0) == ("me", "me", "step")


@pytest.mark.parametrize("at_once", [False, True])
@strictly_and_in_a_worker
def test_a_loop_that_cancels_the_losing_mailbox_s_wait_loses_no_event(settle, at_once):
    sent = [Replied(text="a"), Decided(by="b"), Decided(by="c"), Replied(text="d")]

    @task
    async def merge(ctx):
        boxes = [await ctx.listen(kind.__name__, kind) for kind in (Decided, Replied)]
        got = []
        while len(got) < len(sent):
            got += await first_of(*(box.wait() for box in boxes))
            await ctx.step("note", note, "got one")
        return got

    handle = merge.start()
    settle()
    for event in sent:
        emit(event)
        if not at_once:
            settle()
    settle()

    assert (handle.result(0), len(notes())) == (sent, 4)


@strictly_and_in_a_worker
def test_a_mailbox_s_wait_that_loses_to_a_step_loses_no_event(settle):
    @task
    async def busy(ctx):
        box, got = await ctx.listen("box", Replied), []
        for number in range(4):
            await ctx.emit("send", Replied(text=str(number)))
            got += filter(None, await first_of(box.wait(), ctx.step("work", int)))
        while len(got) < 4:
            got.append(await box.wait())
        return [each.text for each in got]

    handle = busy.start()
    settle()

    assert handle.result(0) == list("0123")


@strictly_and_in_a_worker
def test_coroutines_that_share_a_mailbox_get_each_event_once(settle):
    @task
    async def shared(ctx):
        box = await ctx.listen("box", Replied)
        return [each.text for each in await asyncio.gather(*(box.wait() for _ in range(3)))]

    handle = shared.start()
    for batch in ("", "ab", "cd"):
        for text in batch:
            emit(Replied(text=text))
        settle()

    assert handle.result(0) == ["a", "b", "c"]


# The execution is cancelled.


@together
@strictly_and_in_a_worker
def test_a_running_charge_is_stored_before_the_refund_runs(settle, together):
    trail = Trail()

    async def charge():
        await trail.step("charge", after=["engine knows"])
        return await anote("charged")

    @task
    async def checkout(ctx):
        charges = []

        async def pay():
            charges.append(await ctx.step("charge", charge))

        async def cancel():
            await ctx.step("cancel", trail.cancel_the_execution, after=["charge began"])
            trail.append("engine knows")

        try:
            await together(pay(), ctx.sleep("nap", "1h"), cancel())
        except* Cancelled:
            await ctx.step("refund", note, f"refunded what was {charges}")
            raise

    handle = checkout.start()
    settle()

    assert notes() == ["charged", "refunded what was ['charged']"]
    assert (handle.status(), trail.count("charge began")) == (Status.CANCELLED, 1)


@strictly_and_in_a_worker
def test_every_kind_of_waiting_call_raises_cancelled_with_the_reason(settle):
    @task
    def sleeper(ctx, _):
        ctx.sleep("long", "9h")

    def flaky():
        raise ConnectionError

    @task
    async def waiting(ctx):
        box, slowly = await ctx.listen("box", Replied), Retry(attempts=2, delay="1h")
        spawned = await ctx.using(retry=slowly).spawn("spawned", flaky)

        async def outlive(call):
            try:
                await call
            except Cancelled as cancelled:
                await ctx.wait_for_event("nudged", Nudged)
                await ctx.step("reason", note, cancelled.reason)

        calls = [
            ctx.sleep("nap", "1h"),
            ctx.wait_for_event("decided", Decided),
            ctx.wait_for_any("race", a=Nudged, timeout="1h"),
            box.wait(),
            spawned.result(),
            ctx.invoke("child", sleeper, 0),
            ctx.map("map", sleeper, [1]),
            ctx.using(retry=slowly).step("flaky", flaky),
        ]
        await asyncio.gather(*map(outlive, calls))

    handle = waiting.start()
    settle()
    handle.cancel("enough")
    settle()
    emit(Nudged())
    settle()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["enough"] * 8)


def test_except_cancelled_catches_it_around_a_gather(durable):
    @task
    async def booked(ctx):
        try:
            await asyncio.gather(ctx.sleep("a", "9h"), ctx.sleep("b", "9h"))
        except Cancelled:
            await asyncio.gather(ctx.sleep("cool", "1h"), ctx.step("undo", note, "at once"))
            await ctx.step("undo", note, "later")

    handle = booked.start()
    durable.drain()
    handle.cancel()
    durable.advance("1h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["at once", "later"])


def test_a_cancel_is_not_taken_for_the_end_of_a_task_in_asyncio_wait(durable):
    @task
    async def approval(ctx):
        approved = asyncio.create_task(ctx.wait_for_event("approved", Decided))
        expired = asyncio.create_task(ctx.sleep("expired", "1h"))
        done, _ = await asyncio.wait([approved, expired], return_when=asyncio.FIRST_COMPLETED)
        await ctx.step("act", note, "paid" if approved in done else "escalated")

    handle = approval.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, [])


def test_a_gather_that_returns_exceptions_does_not_swallow_a_cancel(durable):
    @task
    async def batches(ctx):
        async def send(name):
            await ctx.step("send", note, name)
            await ctx.sleep("cool", "1h")

        for batch in ("ab", "cd"):
            await asyncio.gather(*map(send, batch), return_exceptions=True)

    handle = batches.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["a", "b"])


@pytest.mark.parametrize("through", ["as_completed", "wait"])
def test_a_cancel_that_was_read_from_a_task_is_not_raised_again(durable, through):
    @task
    async def undoing(ctx):
        tasks = [asyncio.create_task(ctx.sleep("nap", "1h")) for _ in range(2)]
        with suppress(Cancelled):
            if through == "wait":
                await asyncio.wait(tasks)
            for each in tasks if through == "wait" else asyncio.as_completed(tasks):
                await each
        await ctx.step("undo", note, "undone")

    handle = undoing.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone"])


@together
def test_a_shield_covers_its_coroutine_and_those_that_it_creates(durable, together):
    @task
    async def partly(ctx):
        async def finish(name, wait):
            await ctx.sleep(name, wait)
            await ctx.step("finish", note, name)

        async def shielded():
            with ctx.shield():
                await together(finish("inner", "1h"), finish("other", "2h"))
                await finish("own", "1h")
            await finish("after the shield", 0)

        async def exposed():
            try:
                await finish("exposed", "1m")
            except Cancelled:
                await ctx.step("undo", note, "undone")
                raise

        await together(shielded(), exposed())

    handle = partly.start()
    durable.drain()
    handle.cancel()
    durable.advance("3h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone", "inner", "other", "own"])


def test_a_cancel_waits_while_all_of_the_body_is_shielded(durable):
    @task
    async def covered(ctx):
        with ctx.shield():
            await asyncio.gather(ctx.sleep("a", "1h"), ctx.sleep("b", "2h"))
            await ctx.step("inside", note, "inside")
        await asyncio.gather(*(ctx.step("outside", note, "outside") for _ in range(2)))

    handle = covered.start()
    durable.drain()
    handle.cancel()
    durable.advance("2h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["inside"])


@together
def test_coroutines_that_queue_for_a_semaphore_begin_nothing_after_a_cancel(durable, together):
    @task
    async def throttled(ctx):
        room = asyncio.Semaphore(2)

        async def book(name):
            async with room:
                await ctx.step("book", note, f"+{name}")
                try:
                    await ctx.sleep("hold", "1h")
                except Cancelled:
                    await ctx.step("undo", note, f"-{name}")
                    raise

        await together(*map(book, "abcde"))

    handle = throttled.start()
    durable.drain()
    handle.cancel()
    durable.drain(replay_each_step=True)

    assert (handle.status(), sorted(notes())) == (Status.CANCELLED, ["+a", "+b", "-a", "-b"])


def test_a_body_that_waits_for_a_queue_of_dead_workers_still_gets_the_cancel(durable):
    @task
    async def pool(ctx):
        queue = asyncio.Queue()

        async def work():
            while True:
                await ctx.sleep("work", await queue.get())
                queue.task_done()

        for _ in range(5):
            queue.put_nowait("1h")
        workers = [asyncio.create_task(work()) for _ in range(2)]
        try:
            await queue.join()
        except Cancelled:
            await ctx.step("undo", note, f"undone for {len(workers)}")
            raise

    handle = pool.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone for 2"])


def test_a_body_that_waits_for_a_listener_s_signal_cleans_up_after_a_cancel(durable):
    @task
    async def signalled(ctx):
        approved = asyncio.Event()

        async def listen():
            await ctx.wait_for_event("decided", Decided)
            approved.set()

        listener = asyncio.create_task(listen())
        try:
            await approved.wait()
        finally:
            listener.cancel()
            await ctx.step("release", note, "released")

    handle = signalled.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["released"])


def test_a_body_that_holds_the_cancel_in_a_task_it_has_not_awaited_stops_at_its_next_call(durable):
    @task
    async def background(ctx):
        listener = asyncio.create_task(ctx.wait_for_event("decided", Decided))
        with ctx.shield():
            await ctx.sleep("nap", "1h")
        await ctx.step("go on", note, "went on")
        await listener

    handle = background.start()
    durable.drain()
    handle.cancel()
    durable.advance("1h", replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, [])


def test_a_compensation_can_give_up_on_a_wait_of_its_own(durable):
    @task
    async def undoing(ctx):
        async def confirm():
            with suppress(Cancelled):
                await ctx.sleep("nap", "9h")
            await ctx.wait_for_event("confirmed", Decided)

        confirming = asyncio.create_task(confirm())
        try:
            await ctx.sleep("main", "9h")
        except Cancelled:
            await ctx.sleep("patience", "1h")
            confirming.cancel()
            await asyncio.wait([confirming])
            raise

    handle = undoing.start()
    durable.drain()
    handle.cancel()
    durable.advance("1h")

    assert handle.status() == Status.CANCELLED


@together
def test_a_compensation_that_fails_fails_the_execution(durable, together):
    trail = Trail()

    @task
    async def booked(ctx):
        async def book():
            try:
                await ctx.sleep("hold", "1h")
            except Cancelled:
                await ctx.step("undo", trail.fail_until_mended, "undo")
                raise

        await together(ctx.sleep("nap", "1h"), book())

    handle = booked.start()
    durable.drain()
    handle.cancel()
    durable.drain()
    assert "step 'undo' failed" in failure(handle)

    trail.append("mended")
    handle.retry()
    durable.drain()
    assert (handle.status(), trail.count("undo ended")) == (Status.CANCELLED, 2)


def test_a_cancel_reaches_the_children_that_coroutines_wait_for(durable):
    @task
    async def child(ctx):
        await ctx.step("id", note, str(ctx.execution_id))
        await ctx.sleep("long", "9h")

    @task
    async def parent(ctx):
        await asyncio.gather(ctx.invoke("child", child), ctx.invoke("child", child))

    handle = parent.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    family = [handle, *map(get_execution, notes())]
    assert [each.status() for each in family] == [Status.CANCELLED] * 3
