"""Steps and checks that the tests of async bodies share."""

import asyncio
import gc
import os
import sys
import time
import warnings
from contextlib import contextmanager

import pytest
from asgiref.sync import sync_to_async

from durable_tasks import ExecutionFailed, PermanentError, current_step, get_execution
from tests.app.models import Note
from tests.support.notes import note, notes

# Of `settle`'s three ways, the two that differ most.
strictly_and_in_a_worker = pytest.mark.parametrize(
    "settle",
    ["strict", pytest.param("worker", marks=pytest.mark.django_db(transaction=True))],
    indirect=True,
)


async def anote(text):
    await Note.objects.acreate(text=text, pid=os.getpid())
    return text


async def auntil(condition):
    give_up = time.monotonic() + 20
    while not condition():
        if time.monotonic() > give_up:
            raise PermanentError(f"still not true: {condition}")
        await asyncio.sleep(0.001)


async def in_a_group(*coroutines):
    """Like `asyncio.gather`, but with a `TaskGroup`."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
    return [each.result() for each in tasks]


class Trail(list):
    """What has happened in this process, in order. Steps and bodies use it to pace each other."""

    async def step(self, name, *, after=()):
        """Begins, waits until all of `after` is in the trail, and returns its name."""
        self.append(f"{name} began")
        try:
            await auntil(lambda: set(after) <= set(self))
        except asyncio.CancelledError:
            self.append(f"{name} cancelled")
            raise
        self.append(f"{name} ended")
        return name

    async def fail_until_mended(self, name, *, after=()):
        await self.step(name, after=after)
        if "mended" not in self:
            raise PermanentError(name)
        return name

    async def cancel_the_execution(self, *, after=()):
        """Ends once the engine knows of the cancel."""
        step = current_step()
        await auntil(lambda: set(after) <= set(self))
        await sync_to_async(lambda: get_execution(step.execution_id).cancel("enough"))()
        await auntil(lambda: step.cancelled)


def fail_until_mended(text):
    if "mended" not in notes():
        raise PermanentError(text)
    return note(text)


def failure(handle):
    with pytest.raises(ExecutionFailed) as raised:
        handle.result(0)
    return str(raised.value)


@contextmanager
def silence(caplog):
    """Nothing in the block may be logged, warned of or ignored, even when it is collected."""
    ignored, hook = [], sys.unraisablehook
    # Other tests' garbage is neither blamed nor searched.
    gc.freeze()
    sys.unraisablehook = lambda raised: ignored.append(f"{raised.exc_value!r} in {raised.object}")
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            yield
            gc.collect()
    finally:
        sys.unraisablehook = hook
        gc.unfreeze()
    logged = [record.getMessage() for record in caplog.records if record.levelname != "INFO"]
    noise = [*logged, *ignored, *(str(each.message) for each in warned)]
    assert not noise, noise
