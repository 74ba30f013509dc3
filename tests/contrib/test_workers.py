"""Agents on real workers."""

import asyncio
import os
import threading

from django.core.management import call_command
from pydantic_ai.models.function import FunctionModel

from durable_tasks import Retry, StepFailed, StepTimeout, emit, task
from durable_tasks.models import Worker
from durable_tasks.storage.upkeep import workers
from tests.app.models import Note
from tests.contrib.agents import Script, asking, bot, text
from tests.side.live import PATIENCE, result
from tests.support.events import Nudged
from tests.support.notes import note, notes, until_noted


class Endless(FunctionModel):
    """It says one word, and then nothing more."""

    def __init__(self):
        self.was_cancelled = threading.Event()
        super().__init__(stream_function=self._stream)

    async def _stream(self, messages, info):
        yield "Well"
        try:
            await asyncio.Event().wait()
        finally:
            self.was_cancelled.set()


def test_stop_cancels_the_request_in_mid_answer_and_what_was_written_stays(live, start):
    model = Endless()
    agent = bot(model)

    async def body(ctx):
        stop = asyncio.create_task(ctx.wait_for_event("stop", Nudged))
        run = asyncio.create_task(agent.run("Hello"))
        await asyncio.wait([run, stop], return_when=asyncio.FIRST_COMPLETED)
        run.cancel()
        await asyncio.wait([run])
        return run.cancelled()

    handle = start(body)
    live.start()
    assert next(iter(handle.stream())).value == "Well"
    emit(Nudged())

    assert result(handle) is True
    assert model.was_cancelled.wait(PATIENCE)
    assert text(handle) == ["Well"]


def test_a_request_that_passes_its_timeout_is_cancelled(live, start):
    config = {"timeout": 0.1, "retry": Retry(attempts=1)}
    agent = bot(Endless(), durability={"model_step_config": config})

    async def body(ctx):
        try:
            await agent.run("Hello")
        except StepFailed as error:
            return error.caused_by(StepTimeout)

    handle = start(body)
    live.start()

    assert result(handle) is True


def test_plain_tools_run_side_by_side(live, start):
    both = threading.Barrier(2, timeout=PATIENCE)

    def meet() -> str:
        both.wait()
        return note("met")

    handle = start(asking(bot(Script(["meet", "meet"]), meet)))
    live.start()

    assert result(handle) == "met met"


class Interrupted(Script):
    """Until the test has killed a worker, it hangs after the first word of its answer."""

    async def _stream(self, messages, info):
        await Note.objects.acreate(text=f"asked {len(messages)}", pid=os.getpid())
        async for piece in super()._stream(messages, info):
            yield piece
            if isinstance(piece, str) and not await Note.objects.filter(text="killed").aexists():
                await asyncio.Event().wait()


def look() -> str:
    return note("found it")


@task
async def answer(ctx):
    return (await bot(Interrupted(["look"]), look).run("Hello")).output


def test_after_a_kill_in_mid_answer_only_that_request_is_made_again(start_worker):
    handle, doomed = answer.start(), start_worker()
    until_noted("asked 3")
    assert next(iter(handle.stream())).value == "found "
    doomed.destroy()
    workers.reap(Worker.objects.get().id, known_dead=True)
    note("killed")

    call_command("run_durable_worker", "--burst")

    assert (handle.result(0), text(handle)) == ("found it", ["found ", "it"])
    assert notes() == ["asked 1", "found it", "asked 3", "killed", "asked 3"]
