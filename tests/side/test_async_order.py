"""asyncio's primitives work in a body, and every replay takes the same way through them."""

import asyncio
from datetime import timedelta

import pytest

from durable_tasks import Status, StepFailed, emit, task
from tests.side.async_steps import Trail, failure, strictly_and_in_a_worker
from tests.support.engine.by_hand import pass_time
from tests.support.events import Decided, Nudged, Replied
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db


def in_the_order(trail, ctx, order):
    """Tasks for the steps a, b and c, each of which ends once the body has had the one before."""

    async def run(name):
        before = [f"got {each}" for each in order[: order.index(name)]]
        result = await ctx.step(name, trail.step, name, after=before)
        trail.append(f"got {name}")
        return result

    return [asyncio.create_task(run(name)) for name in sorted(order)]


@strictly_and_in_a_worker
def test_gathered_steps_run_side_by_side(settle):
    trail, everyone = Trail(), [f"{name} began" for name in "abc"]

    @task
    async def meeting(ctx):
        return await asyncio.gather(
            *(ctx.step("meet", trail.step, n, after=everyone) for n in "abc")
        )

    handle = meeting.start()
    settle()

    assert (handle.result(0), len(trail)) == (["a", "b", "c"], 6)


@pytest.mark.parametrize("order", ["cab", "bca"])
def test_a_replay_completes_calls_in_the_order_in_which_they_first_did(durable, order):
    trail, seen = Trail(), []

    @task
    async def ordered(ctx):
        tasks = in_the_order(trail, ctx, order)
        (first,), _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        seen.append((first.result(), "".join([await x for x in asyncio.as_completed(tasks)])))
        await ctx.sleep("nap", "1h")

    handle = ordered.start()
    durable.advance("1h")

    assert (handle.status(), seen) == (Status.SUCCEEDED, [(order[0], order)] * 2)


def test_waits_and_steps_share_one_order(durable):
    seen = []

    @task
    async def mixed(ctx):
        order = []

        async def follow(name, call):
            await call
            order.append(await ctx.step("next", note, name))

        await asyncio.gather(
            follow("late", ctx.sleep("late", "2h")),
            follow("decided", ctx.wait_for_event("decided", Decided)),
            follow("early", ctx.sleep("early", "1h")),
            follow("step", ctx.step("step", int)),
        )
        seen.append(order)
        await ctx.sleep("nap", "1h")

    mixed.start()
    durable.advance("90m", replay_each_step=True)
    emit(Decided())
    durable.advance("2h", replay_each_step=True)

    assert notes() == ["step", "early", "decided", "late"]
    assert len(seen) > 1
    assert all(order == notes() for order in seen)


@pytest.mark.parametrize("events", [(Decided, Replied), (Replied, Decided)])
def test_waits_that_are_ready_together_complete_in_the_order_of_arrival(durable, events):
    @task
    async def first(ctx):
        waits = [ctx.wait_for_event(kind.__name__, kind) for kind in (Decided, Replied)]
        tasks = [asyncio.create_task(wait) for wait in waits]
        return [type(await each).__name__ for each in asyncio.as_completed(tasks)]

    handle = first.start()
    durable.drain()
    for kind in events:
        emit(kind())
    durable.drain()

    assert handle.result(0) == [kind.__name__ for kind in events]


@pytest.mark.parametrize(("after", "winner"), [(30, "decided"), (90, "expired")])
def test_an_event_and_a_sleep_rank_by_their_times_however_late_the_run(durable, after, winner):
    @task
    async def first(ctx):
        tasks = [
            asyncio.create_task(ctx.sleep("expired", "1h"), name="expired"),
            asyncio.create_task(ctx.wait_for_event("decided", Decided), name="decided"),
        ]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return [each.get_name() for each in done]

    handle = first.start()
    durable.drain()
    pass_time(timedelta(minutes=after))
    emit(Decided())
    pass_time(timedelta(hours=1))
    durable.drain()

    assert handle.result(0) == [winner]


@strictly_and_in_a_worker
@pytest.mark.parametrize("asked_by", ["an emit", "a step"])
def test_a_wait_listens_before_a_later_call_can_cause_its_event(settle, asked_by):
    def answer():
        emit(Replied(text="at once"))

    @task
    async def asking(ctx):
        reply = ctx.wait_for_event("reply", Replied)
        if asked_by == "a step":
            ask = ctx.step("ask", answer)
        else:
            ask = ctx.emit("ask", Replied(text="at once"))
        return (await asyncio.gather(reply, ask))[0].text

    handle = asking.start()
    settle()

    assert handle.status() == Status.SUCCEEDED
    assert handle.result(0) == "at once"


def test_a_call_is_numbered_when_it_is_made_and_not_when_it_is_awaited(durable):
    @task
    async def backwards(ctx):
        first, second = ctx.step("note", note, "first"), ctx.step("note", note, "second")
        await second
        await first

    handle = backwards.start()
    durable.drain(replay_each_step=True)

    assert notes() == ["second", "first"]
    assert {e.occurrence: e.result for e in durable.history(handle)} == {1: "first", 2: "second"}


def test_a_record_that_nobody_awaits_any_more_is_skipped(durable):
    names = ["a", "b", "c"]

    @task
    async def shrinking(ctx):
        found = await asyncio.gather(*(ctx.step(name, note, name) for name in names))
        await ctx.sleep("nap", "1h")
        return found

    handle = shrinking.start()
    durable.drain()
    names.remove("a")
    durable.advance("1h")

    assert (handle.result(0), notes()) == (["b", "c"], ["a", "b", "c"])


def test_a_step_that_a_retry_runs_again_keeps_its_place(durable):
    trail = Trail()

    @task
    async def both(ctx):
        async def ship(name, fn, after):
            error = None
            try:
                await ctx.step(name, fn, name, after=after)
            except StepFailed as failed:
                error = failed
            trail.append(f"got {name}")
            return await ctx.step("label", str.upper, name), error

        shipped = await asyncio.gather(
            ship("a", trail.fail_until_mended, []), ship("b", trail.step, ["got a"])
        )
        for _, error in shipped:
            if error:
                raise error
        return [label for label, _ in shipped]

    handle = both.start()
    durable.drain()
    assert "step 'a' failed" in failure(handle)
    trail.append("mended")
    handle.retry(force=True)
    durable.drain()

    assert handle.result(0) == ["A", "B"]


def test_a_set_of_tasks_iterates_alike_on_every_run(durable):
    seen, litter = [], []

    @task
    async def many(ctx):
        tasks = set()
        for number in range(20):
            tasks.add(asyncio.create_task(ctx.step("number", int, number)))
            # So that no two runs have their tasks at the same addresses.
            litter.append((asyncio.current_task(), *tasks))
        done, _ = await asyncio.wait(tasks)
        seen.append([each.result() for each in done])
        await ctx.sleep("nap", "1h")

    many.start()
    durable.advance("1h")

    assert seen[0] == seen[1]
    assert sorted(seen[0]) == list(range(20))


def test_a_semaphore_and_a_lock_hold_across_suspensions(durable):
    @task
    async def throttled(ctx):
        room, lock = asyncio.Semaphore(2), asyncio.Lock()

        async def visit(name):
            async with room:
                await ctx.step("enter", note, f"+{name}")
                async with lock:
                    await ctx.sleep("stay", "1h")
                    await asyncio.sleep(0)
                await ctx.step("leave", note, f"-{name}")

        await asyncio.gather(*map(visit, "abc"))

    handle = throttled.start()
    durable.drain(replay_each_step=True)
    assert notes() == ["+a", "+b"]
    durable.advance("1h", replay_each_step=True)
    assert notes()[2:] == ["-a", "+c"]
    durable.advance("2h", replay_each_step=True)
    assert (handle.status(), notes()[4:]) == (Status.SUCCEEDED, ["-b", "-c"])


@strictly_and_in_a_worker
def test_workers_take_a_mailbox_s_events_from_a_queue(settle):
    @task
    async def pool(ctx):
        queue, replies = asyncio.Queue(1), await ctx.listen("replies", Replied)

        async def work():
            while True:
                await ctx.step("handle", note, await queue.get())
                queue.task_done()

        workers = [asyncio.create_task(work()) for _ in range(2)]
        while text := (await replies.wait()).text:
            await queue.put(text)
        await queue.join()
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)

    handle = pool.start()
    for batch in ([], "abcd", ["e", ""]):
        for text in batch:
            emit(Replied(text=text))
        settle()

    assert (handle.status(), sorted(notes())) == (Status.SUCCEEDED, list("abcde"))


def test_an_event_a_condition_and_a_barrier_work(durable):
    @task
    async def signalled(ctx):
        event, condition, barrier = asyncio.Event(), asyncio.Condition(), asyncio.Barrier(3)

        async def tell():
            await ctx.wait_for_event("nudged", Nudged)
            event.set()
            async with condition:
                condition.notify_all()

        async def under_the_condition():
            async with condition:
                await condition.wait_for(event.is_set)

        async def then(name, first):
            await first
            await barrier.wait()
            return await ctx.step("note", note, name)

        return await asyncio.gather(
            then("event", event.wait()), then("condition", under_the_condition()), then("", tell())
        )

    handle = signalled.start()
    durable.drain(replay_each_step=True)
    assert (handle.status(), notes()) == (Status.WAITING, [])
    emit(Nudged())
    durable.drain(replay_each_step=True)
    assert (handle.result(0), len(notes())) == (["event", "condition", ""], 3)


def test_patched_and_spawn_let_no_other_coroutine_in(durable):
    @task
    async def unbroken(ctx):
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(2):
            await ctx.patched("patch")
            await ctx.spawn("spawn", int)
        return other.done()

    handle = unbroken.start()
    durable.drain()

    assert handle.result(0) is False


def test_a_patch_applies_in_each_coroutine_that_has_not_passed_it(durable):
    deployed = []

    @task
    async def changing(ctx):
        async def flow(name, wait):
            await ctx.sleep(f"{name} before", wait)
            is_new = bool(deployed) and await ctx.patched(name)
            await ctx.sleep(f"{name} after", "5h")
            return is_new

        return await asyncio.gather(flow("slow", "3h"), flow("quick", "1h"))

    handle = changing.start()
    durable.advance("2h")
    deployed.append(True)
    durable.advance("7h", replay_each_step=True)

    assert handle.result(0) == [True, False]


def test_a_patch_under_a_shared_key_stays_with_its_coroutine(durable):
    deployed = []

    @task
    async def changing(ctx):
        async def flow(name, wait):
            await ctx.sleep(f"{name} before", wait)
            is_new = bool(deployed) and await ctx.patched("shared")
            await ctx.sleep(f"{name} after", "5h")
            return is_new

        return await asyncio.gather(flow("slow", "3h"), flow("quick", "1h"))

    handle = changing.start()
    durable.advance("2h")
    deployed.append(True)
    durable.advance("7h")

    assert handle.result(0) == [True, False]


def test_a_patch_applies_to_a_new_execution_beside_a_coroutine_that_waits(durable):
    @task
    async def born_patched(ctx):
        async def flow():
            await ctx.sleep("first", "1h")
            return await ctx.patched("patch")

        async def other():
            await ctx.sleep("first too", "1h")
            await ctx.sleep("long", "5h")

        return await asyncio.gather(other(), flow())

    handle = born_patched.start()
    durable.advance("6h", replay_each_step=True)

    assert handle.result(0) == [None, True]


def test_each_coroutine_logs_and_reports_once_however_often_it_is_replayed(durable, caplog):
    @task
    async def chatty(ctx):
        async def flow(name, wait):
            ctx.logger.warning("%s began", name)
            await ctx.sleep(name, wait)
            ctx.logger.warning("%s woke", name)
            ctx.report(last=name)
            await ctx.sleep(name, "5h")

        await asyncio.gather(flow("slow", "2h"), flow("quick", "1h"))

    handle = chatty.start()
    durable.advance("1h")
    assert handle.progress() == {"last": "quick"}
    durable.advance("7h")

    said = [record.getMessage() for record in caplog.records if record.name == __name__]
    assert said == ["slow began", "quick began", "quick woke", "slow woke"]
    assert handle.progress() == {"last": "slow"}
