"""Stopping a run, approving a tool, and going on over many turns."""

import asyncio

import pytest
from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunCancelled, Tool
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import ModelMessagesTypeAdapter, UserPromptPart

from durable_tasks import Cancelled, Status, emit
from tests.contrib.agents import MODEL, Script, asking, bot, calls, tool_key
from tests.support.events import Decided, Nudged, Replied
from tests.support.notes import note, notes


def refund() -> str:
    return note("refunded")


def prompts(messages):
    return [p.content for each in messages for p in each.parts if isinstance(p, UserPromptPart)]


@pytest.mark.parametrize("held", [MODEL, tool_key("refund")])
def test_a_stopped_run_cancels_its_step_and_the_next_turn_has_its_history(durable, start, held):
    agent, after = bot(Script(["refund"]), refund), bot(Script("Fine", "Fine"))

    async def body(ctx):
        stop = asyncio.create_task(ctx.wait_for_event("stop", Nudged))
        run = asyncio.create_task(agent.run("One"))
        await asyncio.wait([run, stop], return_when=asyncio.FIRST_COMPLETED)
        run.cancel()
        try:
            await run
        except asyncio.CancelledError as error:
            history = RunCancelled.from_cancellation(error).all_messages()
        await ctx.wait_for_event("next", Replied)
        return prompts((await after.run("Two", message_history=history)).all_messages())

    durable.hold_step(held)
    handle = start(body)
    durable.drain(replay_each_step=True)
    emit(Nudged())
    durable.drain(replay_each_step=True)
    assert calls(handle).get(key=held).status == "failed"
    durable.release_step(held)
    emit(Replied())
    durable.drain(replay_each_step=True)

    assert (handle.result(), notes()) == (["One", "Two"], [])


@pytest.mark.parametrize("held", [MODEL, tool_key("refund")])
def test_a_cancel_of_the_execution_comes_out_of_the_run_as_cancelled(durable, start, held):
    agent = bot(Script(["refund", "refund"]), refund)

    async def body(ctx):
        try:
            await agent.run("One")
        except Cancelled:
            await ctx.step("undo", note, "undone")
            raise

    durable.hold_step(held)
    handle = start(body)
    durable.drain()
    handle.cancel()
    durable.drain(replay_each_step=True)

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone"])


def between_runs(agent):
    async def body(ctx):
        result = await agent.run("Refund me", output_type=[str, DeferredToolRequests])
        decision = await ctx.wait_for_event("approval", Decided)
        answers = {call.tool_call_id: decision.by == "boss" for call in result.output.approvals}
        result = await agent.run(
            message_history=result.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals=answers),
        )
        return result.output

    return body


def within_the_run(agent):
    async def body(ctx):
        async def ask(run, requests):
            decision = await ctx.wait_for_event("approval", Decided)
            answers = {call.tool_call_id: decision.by == "boss" for call in requests.approvals}
            return requests.build_results(approvals=answers)

        return (await agent.run("Refund me", capabilities=[HandleDeferredToolCalls(ask)])).output

    return body


@pytest.mark.parametrize(("by", "effects"), [("boss", ["refunded"]), ("nobody", [])])
@pytest.mark.parametrize("style", [between_runs, within_the_run])
def test_a_tool_waits_for_approval_while_the_execution_is_suspended(
    durable, start, style, by, effects, caplog, recwarn
):
    model = Script(["refund"])
    handle = start(style(bot(model, Tool(refund, requires_approval=True))))
    durable.drain(replay_each_step=True)
    assert (handle.status(), notes()) == (Status.WAITING, [])
    emit(Decided(by=by))
    durable.drain(replay_each_step=True)

    assert ("denied" in handle.result()) == (by == "nobody")
    assert (notes(), model.asked) == (effects, [0, 1])
    assert [r.message for r in caplog.records if r.levelname != "INFO"] == []
    assert [str(each.message) for each in recwarn] == []


def test_the_history_lasts_over_turns_and_continue_as_new(settle, start):
    model = Script("A", "B", "C", "D")
    agent = bot(model)

    async def body(ctx, stored):
        history = ModelMessagesTypeAdapter.validate_json(stored)
        for _ in range(2):
            result = await agent.run(f"Q{len(history) // 2}", message_history=history)
            history = result.all_messages()
        if len(history) < 8:
            await ctx.continue_as_new(result.all_messages_json())
        ids = [len({getattr(m, name) for m in history}) for name in ("run_id", "conversation_id")]
        return prompts(history), result.output, ids

    handle = start(body, b"[]")
    settle()

    assert handle.result(0) == (["Q0", "Q1", "Q2", "Q3"], "D", [4, 1])
    assert model.asked == [0, 1, 2, 3]


def test_a_cancel_before_the_model_is_asked_asks_nothing(durable, start):
    model = Script("A")
    run = asking(bot(model))

    async def body(ctx):
        with ctx.shield():
            await ctx.wait_for_event("go", Nudged)
        await run(ctx)

    handle = start(body)
    durable.drain()
    handle.cancel()
    emit(Nudged())
    durable.drain()

    assert (handle.status(), model.asked) == (Status.CANCELLED, [])
