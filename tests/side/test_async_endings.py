"""How an async body fails, is retried, returns with tasks left over, and continues as new."""

import asyncio

import pytest

from durable_tasks import (
    PermanentError,
    Retry,
    RetryRefused,
    Status,
    StepFailed,
    current_step,
    emit,
    task,
)
from tests.side.async_steps import (
    Trail,
    anote,
    fail_until_mended,
    failure,
    in_a_group,
    silence,
    strictly_and_in_a_worker,
)
from tests.support.events import Decided, Nudged, Replied
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db

PATIENT = Retry(attempts=3, delay="1h", max_delay="1h", jitter=0)


@pytest.mark.parametrize(("together", "again"), [(asyncio.gather, "c"), (in_a_group, "cde")])
@strictly_and_in_a_worker
def test_one_of_five_steps_fails_and_a_retry_runs_only_what_it_must(settle, together, again):
    trail = Trail()
    # A gather lets the others finish, and a group cancels them.
    release = ["mended" if together is in_a_group else "failed"]

    @task(retry=PATIENT)
    async def five(ctx):
        async def run(name, fn, after):
            try:
                return await ctx.step("work", fn, name, after=after)
            except StepFailed:
                trail.append("failed")
                raise
            finally:
                trail.append(f"left {name}")

        return await together(
            *(run(name, trail.step, []) for name in "ab"),
            run("c", trail.fail_until_mended, ["left a", "left b", "d began", "e began"]),
            *(run(name, trail.step, release) for name in "de"),
        )

    handle = five.start()
    settle()
    assert "step 'work' failed" in failure(handle)
    trail.append("mended")
    handle.retry()
    settle()

    assert handle.result(0) == list("abcde")
    assert sorted(x[0] for x in trail if x.endswith("began")) == sorted("abcde" + again)


def test_a_group_of_recorded_outcomes_fails_at_once_and_one_retry_clears_all(durable):
    @task
    def child(ctx):
        if "mended" not in notes():
            raise PermanentError

    @task(retry=PATIENT)
    async def several(ctx):
        ends = await asyncio.gather(
            ctx.step("a", fail_until_mended, "a"),
            ctx.step("b", fail_until_mended, "b"),
            ctx.wait_for_event("decided", Decided, timeout="1m"),
            ctx.step("fine", note, "fine"),
            return_exceptions=True,
        )
        if errors := [each for each in ends if isinstance(each, Exception)]:
            raise ExceptionGroup("some failed", errors)

    handle = several.start()
    durable.advance("1m")
    assert handle.status() == Status.FAILED
    note("mended")
    handle.retry()
    durable.drain()
    emit(Decided())
    durable.drain()

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["fine", "mended", "a", "b"])


@pytest.mark.parametrize("cleans_up", [False, True])
def test_a_retry_reopens_what_a_nested_group_cancelled_for_the_failure(durable, cleans_up):
    async def inner(ctx):
        async with asyncio.TaskGroup() as group:
            nudged = group.create_task(ctx.wait_for_event("nudged", Nudged))
            try:
                await ctx.sleep("nap", "1h")
            except asyncio.CancelledError:
                if cleans_up:
                    await ctx.step("clean", note, "clean")
                raise
        return nudged.result()

    @task(retry=PATIENT)
    async def outer(ctx):
        async with asyncio.TaskGroup() as group:
            nested = group.create_task(inner(ctx))
            await ctx.step("work", fail_until_mended, "work")
        return nested.result()

    handle = outer.start()
    durable.drain()
    note("mended")
    handle.retry(force=cleans_up)
    emit(Nudged())
    durable.advance("1h")

    assert handle.result(0) == Nudged()


def test_only_a_call_made_after_the_failure_makes_a_retry_ask_for_force(durable):
    @task
    async def compensating(ctx):
        try:
            await in_a_group(ctx.step("bad", fail_until_mended, "bad"), ctx.sleep("nap", "1h"))
        except* StepFailed:
            await ctx.step("undo", note, "undo")
            raise

    handle = compensating.start()
    durable.drain()

    with pytest.raises(RetryRefused, match="'undo'") as refusal:
        handle.retry()
    assert "'nap'" not in str(refusal.value)


def test_a_retry_gives_a_cancelled_mailbox_wait_what_came_meanwhile(durable):
    @task
    async def grouped(ctx):
        async def fail_later():
            await ctx.sleep("nap", "1h")
            await ctx.step("bad", fail_until_mended, "bad")

        box = await ctx.listen("box", Replied)
        reply, _ = await in_a_group(box.wait(), fail_later())
        return reply.text

    handle = grouped.start()
    durable.advance("1h")
    assert handle.status() == Status.FAILED
    emit(Replied(text="meanwhile"))
    note("mended")
    durable.drain()
    handle.retry()
    durable.drain()

    assert handle.result(0) == "meanwhile"


@pytest.mark.parametrize("together", [asyncio.gather, in_a_group])
def test_an_error_of_the_body_is_retried_with_its_siblings_intact(durable, together):
    @task(retry=PATIENT)
    async def shaky(ctx):
        async def shake():
            await ctx.step("first", note, "first")
            await ctx.sleep("nap", "1m")
            if ctx.attempt == 1:
                raise ConnectionError
            return ctx.attempt

        return await together(shake(), ctx.wait_for_event("decided", Decided), ctx.sleep("z", "2h"))

    handle = shaky.start()
    durable.advance("2m")
    emit(Decided(by="meanwhile"))
    durable.advance("118m")

    assert (handle.result(0), notes()) == ([2, Decided(by="meanwhile"), None], ["first"])


def test_a_failure_that_the_body_handles_lets_it_go_on(durable):
    trail = Trail()

    @task
    async def tolerant(ctx):
        try:
            await in_a_group(
                ctx.step("bad", trail.fail_until_mended, "bad", after=["slow began"]),
                ctx.step("slow", trail.step, "slow", after=["never"]),
            )
        except* StepFailed as group:
            failed = [each.key for each in group.exceptions]
        await ctx.sleep("nap", "1h")
        return failed

    handle = tolerant.start()
    durable.advance("1h", replay_each_step=True)

    assert (handle.result(0), trail.count("slow began")) == (["bad"], 1)


def test_a_gather_s_other_failures_do_not_fail_a_body_that_has_handled_the_first(durable):
    @task
    async def tolerant(ctx):
        try:
            await asyncio.gather(*(ctx.step("bad", fail_until_mended, name) for name in "abc"))
        except StepFailed:
            return "handled"

    handle = tolerant.start()
    durable.drain()

    assert handle.result(0) == "handled"


def test_a_crash_loses_only_the_step_that_was_not_stored(durable):
    trail = Trail()

    @task
    async def crashing(ctx):
        async def first():
            await ctx.step("stored", trail.step, "stored")
            trail.append("got it")

        await asyncio.gather(first(), ctx.step("lost", trail.step, "lost", after=["got it"]))

    durable.crash_after("lost")
    handle = crashing.start()
    durable.drain()

    assert handle.status() == Status.SUCCEEDED
    assert (trail.count("stored ended"), trail.count("lost ended")) == (1, 2)


@strictly_and_in_a_worker
def test_tasks_that_are_left_over_are_cancelled_once_their_steps_have_ended(settle, caplog):
    trail = Trail()

    @task
    async def hasty(ctx):
        async def background():
            try:
                await ctx.step("running", trail.step, "running", after=["returned"])
                await ctx.step("next", note, "next")
            finally:
                await ctx.step("clean", note, "clean")

        tasks = [asyncio.create_task(each) for each in (background(), ctx.sleep("nap", "1h"))]
        await ctx.now()
        trail.append("returned")
        return len(tasks)

    handle = hasty.start()
    with silence(caplog):
        settle()

    assert (handle.result(0), notes()) == (2, ["clean"])
    assert [x for x in trail if x != "returned"] == ["running began", "running ended"]


@pytest.mark.parametrize("ends", ["before the body", "after the body"])
def test_a_task_s_failure_that_nobody_read_fails_the_execution(durable, ends):
    @task
    async def careless(ctx):
        forgotten = asyncio.create_task(ctx.step("bad", fail_until_mended, "bad"))
        await (asyncio.wait([forgotten]) if ends == "before the body" else asyncio.sleep(0))

    handle = careless.start()
    durable.drain()
    assert "step 'bad' failed" in failure(handle)

    note("mended")
    handle.retry()
    durable.drain()
    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["mended", "bad"])


def test_a_step_whose_task_was_created_just_before_the_return_is_not_dropped(durable):
    @task
    async def hasty(ctx):
        tasks = [asyncio.create_task(ctx.step("mail", note, "sent"))]
        return len(tasks)

    handle = hasty.start()
    durable.drain()

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["sent"])


def test_a_cancellederror_that_escapes_the_body_fails_the_execution(durable):
    @task(retry=Retry(attempts=1))
    async def confused(ctx):
        nap = asyncio.create_task(ctx.sleep("nap", "1h"))
        await ctx.now()
        nap.cancel()
        await nap

    handle = confused.start()
    durable.drain()

    assert "CancelledError" in failure(handle)


@strictly_and_in_a_worker
def test_continuing_as_new_keeps_a_mailbox_that_a_task_was_waiting_on(settle, caplog):
    @task
    async def rounds(ctx, got):
        box = await ctx.listen("box", Replied)

        async def take():
            return (await box.wait()).text

        tasks = [asyncio.create_task(take()) for _ in range(2)]
        (first,), (other,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        if len(got := got + first.result()) < 4:
            await ctx.continue_as_new(got)
        return got

    handle = rounds.start("")
    with silence(caplog):
        for batch in ("", "abc", "d"):
            for text in batch:
                emit(Replied(text=text))
            settle()

    assert handle.result(0) == "abcd"


@pytest.mark.parametrize("where", ["beside a task", "in a group", "in a group's task"])
def test_continuing_as_new_first_waits_for_the_steps_that_other_coroutines_await(durable, where):
    def flaky():
        note("tried")
        if current_step().attempt == 1:
            raise ConnectionError

    @task
    async def rounds(ctx, is_first):
        await (first_round(ctx) if is_first else ctx.step("second", note, "second round"))

    async def first_round(ctx):
        async def go_on():
            await ctx.sleep("nap", "1m")
            await ctx.continue_as_new(False)

        mail = ctx.using(retry=PATIENT).step("mail", flaky)
        if where == "beside a task":
            await asyncio.gather(mail, go_on())
        async with asyncio.TaskGroup() as group:
            group.create_task(mail)
            await (go_on() if where == "in a group" else group.create_task(go_on()))

    handle = rounds.start(True)
    durable.advance("2h")

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["tried", "tried", "second round"])


def test_continuing_as_new_inside_a_group_does_not_cancel_a_running_step(durable, caplog):
    trail = Trail()

    async def charge():
        await trail.step("charge", after=["continuing"])
        # In the kit each query takes its turn with the body's commits, so those come first.
        for _ in range(5):
            await anote("charging")
        trail.append("charged")

    @task
    async def rounds(ctx, is_first):
        return await first_round(ctx) if is_first else list(trail)

    async def first_round(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("charge", charge))
            group.create_task(ctx.wait_for_event("nudged", Nudged))
            await ctx.step("meet", trail.step, "meet", after=["charge began"])
            trail.append("continuing")
            await ctx.continue_as_new(False)

    handle = rounds.start(True)
    with silence(caplog):
        durable.drain()

    assert "charged" in handle.result(0)
