import asyncio

import pytest
from asgiref.sync import async_to_sync

from durable_tasks import (
    Event,
    ExecutionCancelled,
    ExecutionFailed,
    Retry,
    Status,
    StepFailed,
    StepTimeout,
    aemit,
    current_step,
    get_execution,
    task,
)
from tests.app.models import Note
from tests.support.notes import notes


class Rang(Event, name="async.rang"):
    number: int


@task
def answer(ctx):
    return ctx.wait_for_event("ring", Rang.where(number__gt=0).since(ctx.created_at)).number


def test_an_async_step_uses_the_async_orm_and_the_async_twins(settle):
    async def save(text):
        await Note.objects.acreate(text=text)
        return current_step().key

    async def work(*texts):
        keys = await asyncio.gather(*map(save, texts))
        started = await answer.astart()
        await aemit(Rang(number=1))
        return keys, started.id

    @task
    def asynchronous(ctx):
        keys, started = ctx.step("work", work, "a", "b")
        return keys, ctx.wait_for_any("race", other=get_execution(started)).event.result()

    handle = asynchronous.start()
    settle()

    assert handle.result(0) == (["work", "work"], 1)
    assert sorted(notes()) == ["a", "b"]


async def times_out_by_itself():
    raise TimeoutError


async def is_cancelled():
    asyncio.current_task().cancel()
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("fn", "error"), [(times_out_by_itself, "TimeoutError"), (is_cancelled, "CancelledError")]
)
def test_an_async_step_s_own_errors_are_ordinary_failures(settle, fn, error):
    @task(retry=Retry(attempts=2, delay=0))
    def failing(ctx):
        try:
            ctx.using(timeout="1m").step("work", fn)
        except StepFailed as failure:
            return failure.error_type, failure.caused_by(StepTimeout)

    handle = failing.start()
    settle()

    assert handle.result(0) == (error, False)


def test_a_ctx_call_inside_an_async_step_is_refused(durable):
    @task
    def nested(ctx):
        async def work():
            ctx.now()

        ctx.step("work", work)

    handle = nested.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match="inside the step 'work'"):
        handle.result()


def test_the_async_twins_steer_a_real_worker(start_worker):
    start_worker()

    async def view():
        unwanted = await answer.using(delay="1h").astart()
        assert await unwanted.astatus() == Status.PENDING
        with pytest.raises(TimeoutError):
            await unwanted.aresult(timeout=0)
        assert await unwanted.acancel("no")
        with pytest.raises(ExecutionCancelled, match="no"):
            await unwanted.aresult()

        handle = await answer.astart()
        # The emit could never run if waiting for the result blocked the event loop.
        result, _ = await asyncio.gather(handle.aresult(60), aemit("async.rang", {"number": "7"}))
        return result

    assert async_to_sync(view)() == 7
