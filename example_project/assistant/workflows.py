"""One conversation. It answers a question at a time, and ends when nobody has asked for a while."""

import asyncio
from datetime import timedelta

from pydantic_ai import AgentRunError, RunCancelled
from pydantic_ai.messages import ModelMessagesTypeAdapter

from durable_tasks import AsyncContext, StepFailed, WaitTimeout, task
from example_project.assistant import steps, transcript
from example_project.assistant.agent import support
from example_project.assistant.deps import Deps
from example_project.assistant.events import Asked, StopPressed
from example_project.assistant.models import Turn

IDLE = timedelta(minutes=10)


@task(name="assistant.converse")
async def converse(ctx: AsyncContext) -> None:
    try:
        turn_id = (await ctx.wait_for_event("question", Asked, timeout=IDLE)).turn_id
    except WaitTimeout:
        return
    state, model_messages = await answer(ctx, turn_id)
    await ctx.step("complete", transcript.write, turn_id, transcript.COMPLETE)
    await ctx.step("save", steps.save, turn_id, state, model_messages)
    # So that a replay covers one turn. Questions that came meanwhile are kept.
    await ctx.continue_as_new()


async def answer(ctx: AsyncContext, turn_id: int) -> tuple[Turn.State, bytes]:
    """How the turn ended, and the messages that it adds to the model's history."""
    # Before `begin` reads the turn: an earlier Stop is in its row, and a later one comes here.
    stop_pressed = await ctx.subscribe("stop", StopPressed.where(turn_id=turn_id))
    question, earlier = await ctx.step("begin", steps.begin, turn_id)
    if question is None:
        return Turn.State.STOPPED, b"[]"

    history = [each for turn in earlier for each in ModelMessagesTypeAdapter.validate_json(turn)]
    stop = asyncio.create_task(stop_pressed.wait())
    run = asyncio.create_task(
        support.run(question, deps=Deps(turn_id, ctx), message_history=history)
    )
    await asyncio.wait([run, stop], return_when=asyncio.FIRST_COMPLETED)
    stop.cancel()
    run.cancel()
    try:
        return Turn.State.ANSWERED, (await run).new_messages_json()
    except asyncio.CancelledError as error:
        so_far = RunCancelled.from_cancellation(error)
        return Turn.State.STOPPED, so_far.new_messages_json() if so_far else b"[]"
    except (StepFailed, AgentRunError) as error:
        ctx.logger.error("Turn %s was not answered: %s", turn_id, error)
        return Turn.State.FAILED, b"[]"
