"""A call to a model that never answers, in plain and in async form, and bodies that race it."""

import asyncio
import threading

import pytest
from asgiref.sync import sync_to_async

from durable_tasks import current_step, emit, task
from durable_tasks.replay.side.attempts import any_on_the_loop
from tests.support.events import Decided
from tests.support.notes import note

anote = sync_to_async(note)


@pytest.fixture(autouse=True)
def nothing_is_left_over():
    before = set(threading.enumerate())
    yield
    threads = [t for t in set(threading.enumerate()) - before if t.name == "durable-kit-step"]
    for thread in threads:
        # One that was cut off may be on its way out. One that waits for a turn never ends.
        thread.join(10)
    assert not any(thread.is_alive() for thread in threads)
    assert not any_on_the_loop()


def stream(press_stop=False):
    note("began")
    if press_stop:
        emit(Decided())
    while not current_step().cancelled:
        pass
    note("closed")


async def astream(press_stop=False):
    await anote("began")
    try:
        if press_stop:
            await sync_to_async(emit)(Decided())
        await asyncio.Event().wait()
    finally:
        await anote("closed")


STEPS = {"stream": stream, "astream": astream}


@task
def chat(ctx, fn, *args):
    model = ctx.spawn("model", STEPS[fn], *args)
    winner = ctx.wait_for_any("race", model=model, stop=Decided, timeout="30s")
    model.cancel()
    return model.result() if winner.key == "model" else winner.key


@task
async def achat(ctx, fn, *args):
    model = asyncio.ensure_future(ctx.step("model", STEPS[fn], *args))
    race = asyncio.ensure_future(ctx.wait_for_any("race", stop=Decided, timeout="30s"))
    await asyncio.wait([model, race], return_when=asyncio.FIRST_COMPLETED)
    if model.done():
        return model.result()
    model.cancel()
    return race.result().key
