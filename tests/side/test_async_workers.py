"""Async bodies in worker processes that are killed or asked to stop."""

import asyncio
import os

from django.core.management import call_command

from durable_tasks import Retry, Status, current_step, emit, task
from durable_tasks.models import Step, Worker
from durable_tasks.storage.upkeep import workers
from tests.app.models import Note
from tests.side.async_steps import anote
from tests.side.live import result
from tests.support.events import Nudged
from tests.support.notes import note, notes, until_noted
from tests.support.waiting import until

# The order in which the steps end. The worker is killed while the last three are running.
ENDS = ["c0", "a0", "c1", "b0", "b1", "a1", "killed", "b2", "c2", "a2"]


async def until_anoted(text):
    while not await Note.objects.filter(text=text).aexists():
        await asyncio.sleep(0.01)


async def fetch(page):
    await anote(f"began {page}")
    if before := ENDS[: ENDS.index(page)]:
        await until_anoted(f"got {before[-1]}")
    return page


@task
async def crawl(ctx):
    async def pages(name):
        got = []
        for number in range(3):
            got.append(await ctx.step("fetch", fetch, f"{name}{number}"))
            await ctx.using(atomic=True).step("save", note, f"got {got[-1]}")
        return got

    return await asyncio.gather(*map(pages, "abc"))


def test_coroutines_that_share_a_key_get_their_own_results_after_a_kill(start_worker):
    handle, doomed = crawl.start(), start_worker()
    until(lambda: {"began a2", "began b2", "began c2"} <= set(notes()))
    doomed.destroy()
    workers.reap(Worker.objects.get().id, known_dead=True)
    note("got killed")

    call_command("run_durable_worker", "--burst")

    assert handle.result(0) == [[f"{name}{number}" for number in range(3)] for name in "abc"]
    again = Note.objects.filter(text__startswith="began", pid=os.getpid())
    assert sorted(each.text for each in again) == ["began a2", "began b2", "began c2"]
    assert sorted(text[4:] for text in notes() if text.startswith("got")) == sorted(ENDS)


async def held(gate):
    await anote(f"at {gate}")
    await until_anoted(f"open {gate}")
    return current_step().attempt


@task(retry=Retry(attempts=1))
async def parked(ctx, gate):
    async def work():
        try:
            attempt = await ctx.step("held", held, gate)
            await ctx.step("next", note, "next")
            return attempt
        finally:
            await ctx.step("clean", note, "clean")

    async with asyncio.TaskGroup() as group:
        working = group.create_task(work())
        group.create_task(ctx.wait_for_event("nudged", Nudged))
    return ctx.attempt, working.result()


def test_a_stopping_worker_lets_the_steps_of_parked_runs_finish_and_hands_them_back(start_worker):
    handles = [parked.start("gate") for _ in range(4)]
    worker = start_worker("--concurrency", "1")
    until_noted("at gate", count=4)
    until(lambda: Step.objects.filter(key="nudged").count() == 4)

    worker.terminate()
    until(lambda: "Stopping" in worker.log)
    note("open gate")

    assert worker.wait(60) == 0
    assert [handle.status() for handle in handles] == [Status.PENDING] * 4
    assert set(notes()) == {"at gate", "open gate"}
    assert not any(word in worker.log for word in ("WARNING", "Warning", "Traceback", "pending!"))

    emit(Nudged())
    call_command("run_durable_worker", "--burst")
    assert [handle.result(0) for handle in handles] == [(1, 1)] * 4
    assert [notes().count(text) for text in ("at gate", "next", "clean")] == [4, 4, 4]


def test_a_parked_run_whose_step_outlasts_the_shutdown_goes_on_elsewhere(start_worker):
    handle, worker = parked.start("gate"), start_worker("--shutdown-timeout", "0.1s")
    until_noted("at gate")
    until(lambda: Step.objects.filter(key="nudged").exists())

    worker.terminate()
    worker.wait(60)
    assert (handle.status(), notes()) == (Status.PENDING, ["at gate"])

    note("open gate")
    emit(Nudged())
    call_command("run_durable_worker", "--burst")
    assert (handle.result(0), notes()[2:]) == ((1, 1), ["at gate", "next", "clean"])


def test_a_worker_full_of_async_runs_leaves_the_rest_and_still_takes_plain_ones(live, shrink):
    shrink("async runs per thread", 3)
    gate = live.gate()

    @task
    async def slow(ctx):
        return await ctx.step("gate", gate.awaited)

    @task
    def quick(ctx):
        return "quick"

    handles = [slow.start() for _ in range(5)]
    live.start(concurrency=1)
    gate.until_reached(3)
    # It is behind the others in the queue, so the claimer has passed them over.
    assert result(quick.start()) == "quick"
    assert [handle.status() for handle in handles] == [Status.RUNNING] * 3 + [Status.PENDING] * 2

    gate.open()
    assert [result(handle) for handle in handles] == [1] * 5
