"""What an agent's run stores, and that a replay repeats the run from that."""

import asyncio
import threading
from dataclasses import dataclass

import pytest
from django.utils import translation
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.capabilities import Hooks, Instrumentation, ProcessHistory
from pydantic_ai.durable_exec._patches import replay_patched
from pydantic_ai.messages import CustomEvent, ModelMessagesTypeAdapter
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import DynamicToolset, FunctionToolset

from durable_tasks import ExecutionFailed, PermanentError, Retry, current_step, emit
from tests.app.models import Note
from tests.contrib.agents import (
    MODEL,
    START,
    Script,
    asking,
    bot,
    calls,
    forget_after,
    keys,
    tool_key,
)
from tests.support.events import Nudged
from tests.support.notes import note, notes


def price(item: str) -> str:
    return note(f"{item}:5")


async def stock() -> int:
    return await Note.objects.filter(text="no such").acount()


def test_each_model_request_and_tool_call_is_one_step(settle, start):
    model = Script([("price", {"item": "tea"})], ["stock"])
    handle = start(asking(bot(model, price, stock)))
    settle()

    assert handle.result(0) == "tea:5 0"
    # Live executions are found again by these keys.
    assert keys(handle) == [START, MODEL, tool_key("price"), MODEL, tool_key("stock"), MODEL]
    assert (model.asked, notes()) == ([0, 1, 2], ["tea:5"])


def test_a_crash_at_any_record_repeats_no_stored_step_and_no_message_changes(durable, start):
    model = Script([("price", {"item": "tea"}), ("price", {"item": "jam"}), "stock"], ["stock"])
    agent, seen = bot(model, price, stock), []

    async def body(ctx):
        seen.append((await agent.run("Hello")).all_messages())
        raise PermanentError

    handle = start(body)
    durable.drain()
    for kept in reversed(range(len(keys(handle)) + 1)):
        before = seen.pop()
        forget_after(handle, kept)
        stored = keys(handle)
        model.asked.clear()
        Note.objects.all().delete()
        handle.retry()
        durable.drain()

        [after] = seen
        responses = stored.count(MODEL)
        assert after[-1].text == "tea:5 jam:5 0 0"
        assert model.asked == [0, 1, 2][responses:]
        assert len(notes()) == 2 - stored.count(tool_key("price"))
        dump = ModelMessagesTypeAdapter.dump_json
        assert dump(after[: 2 * responses]) == dump(before[: 2 * responses])


def test_a_step_whose_result_was_lost_runs_again_alone(durable, start):
    model = Script([("price", {"item": "tea"})])
    durable.crash_after(tool_key("price"))
    handle = start(asking(bot(model, price)))
    durable.drain()

    assert (handle.result(), model.asked, notes()) == ("tea:5", [0, 1], ["tea:5", "tea:5"])


def test_the_messages_can_be_a_step_s_argument_and_each_run_has_an_id_of_its_own(durable, start):
    agent = bot(Script(["stock"]), stock)

    async def body(ctx):
        results = await asyncio.gather(agent.run("One"), agent.run("Two"))
        for result in results:
            await ctx.step("save", len, result.all_messages_json())
        await ctx.step("last", int)
        return [result.run_id for result in results]

    handle = start(body)
    durable.drain(replay_each_step=True)

    assert len(set(handle.result())) == 2


def test_async_tools_run_side_by_side(durable, start):
    both = asyncio.Barrier(2)

    async def meet() -> str:
        await both.wait()
        return "met"

    handle = start(asking(bot(Script(["meet", "meet"]), meet)))
    durable.drain()

    assert handle.result() == "met met"


def test_a_plain_tool_runs_in_its_step_with_the_body_s_language(settle, start):
    def where() -> str:
        return f"{current_step().key} {translation.get_language()}"

    agent = bot(Script(["where"]), where)

    async def body(ctx):
        with translation.override("de"):
            return (await agent.run("Hallo")).output

    handle = start(body)
    settle()

    assert handle.result(0) == f"{tool_key('where')} de"


def test_plain_callbacks_run_inline_in_the_body(durable, start):
    threads, hooks = {}, Hooks()

    def seen(name, value=None):
        threads[name] = threading.get_ident()
        return value

    def shout(text: str) -> str:
        return seen("output", text.upper())

    hooks.on.before_run(lambda ctx: seen("before"))
    hooks.on.after_run(lambda ctx, *, result: seen("after", result))
    history = ProcessHistory(lambda messages: seen("history", messages))
    model = Script([("final_result", {"text": "hi"})])
    agent = bot(model, capabilities=[hooks, history], output_type=shout)
    agent.instructions(lambda: seen("instructions", "Be brief."))
    agent.system_prompt(lambda: seen("prompt", "You help."))
    agent.output_validator(lambda output: seen("validator", output))
    handle = start(asking(agent))
    durable.drain()

    assert handle.result() == "HI"
    assert len(threads) == 7
    assert set(threads.values()) == {threading.get_ident()}


class Verdict(BaseModel):
    is_urgent: bool


def test_structured_output_comes_back_as_its_class(durable, start):
    handle = start(asking(bot(TestModel(), output_type=Verdict)))
    durable.drain(replay_each_step=True)

    assert handle.result() == Verdict(is_urgent=False)


def test_model_retry_goes_to_the_model_and_costs_the_step_no_attempt(durable, start):
    def picky(item: str) -> str:
        if item == "tea":
            raise ModelRetry("No tea.")
        return item

    model = Script([("picky", {"item": "tea"})], [("picky", {"item": "jam"})])
    handle = start(asking(bot(model, picky)))
    durable.drain(replay_each_step=True)

    assert handle.result().endswith("jam")
    assert {step.attempts for step in calls(handle).filter(kind="step")} == {1}


def test_a_tool_is_retried_as_its_metadata_says_and_an_atomic_one_rolls_back(durable, start):
    agent = bot(Script(["refund"]), durability={"step_config": {"retry": Retry(attempts=1)}})

    @agent.tool_plain(metadata={"durable_tasks": {"retry": Retry(delay=0), "atomic": True}})
    def refund() -> str:
        note(f"attempt {current_step().attempt}")
        if current_step().attempt == 1:
            raise OSError
        return "refunded"

    handle = start(asking(agent))
    durable.drain()

    assert (handle.result(), notes()) == ("refunded", ["attempt 2"])


def test_a_tool_that_is_out_of_attempts_fails_the_execution_and_retry_goes_on(durable, start):
    model, problems = Script(["flaky"]), [OSError("down")]

    def flaky() -> str:
        if problems:
            raise problems.pop()
        return "up"

    handle = start(asking(bot(model, flaky)), retry=Retry(attempts=1))
    durable.drain()
    with pytest.raises(ExecutionFailed, match=r"StepFailed.*OSError: down"):
        handle.result()
    handle.retry()
    durable.drain()

    assert (handle.result(), model.asked) == ("up", [0, 1])


def test_the_usage_of_an_agent_in_a_tool_counts_once_on_every_replay(durable, start):
    helper, counts = bot(Script("helped")), []

    async def delegate(run: RunContext) -> str:
        return (await helper.run("Help", usage=run.usage)).output

    agent = bot(Script(["delegate", "delegate"]), delegate)

    async def body(ctx):
        counts.append((await agent.run("Hello")).usage.requests)
        await ctx.wait_for_event("again", Nudged)

    handle = start(body)
    durable.drain()
    emit(Nudged())
    durable.drain()

    assert counts == [4, 4]
    assert keys(handle).count(MODEL) == 2


@dataclass(kw_only=True)
class Halfway(CustomEvent):
    pass


def test_a_tool_s_event_reaches_the_body_only_with_its_result(durable, start):
    hooks, order = Hooks(), []

    async def work(run: RunContext) -> str:
        await run.emit(Halfway())
        await Note.objects.acount()
        order.append("returned")
        return "done"

    @hooks.on.event(Halfway)
    def heard(run, event):
        order.append("heard")

    handle = start(asking(bot(Script(["work"]), work, capabilities=[hooks])))
    durable.drain()

    assert (handle.result(), order) == ("done", ["returned", "heard"])


def test_a_dynamic_toolset_is_made_entered_and_left_in_steps(durable, start):
    class Connected(FunctionToolset):
        async def __aenter__(self):
            current_step()
            return self

        async def __aexit__(self, *error):
            current_step()

    async def connect(run):
        current_step()
        return Connected([stock])

    tools = DynamicToolset(connect, per_run_step=False, id="remote")
    handle = start(asking(bot(Script(["stock"]), toolsets=[tools])))
    durable.drain(replay_each_step=True)

    assert handle.result() == "0"


def test_in_a_step_and_outside_any_task_the_agent_is_an_ordinary_one(durable, start):
    agent = bot(Script(["stock"]), stock)

    async def whole_run():
        return (await agent.run("Hello", timeout=60)).output

    async def body(ctx):
        return await ctx.step("all", whole_run)

    handle = start(body)
    durable.drain()

    assert (handle.result(), keys(handle)) == ("0", ["all"])
    assert asyncio.run(bot(Script("Hi")).run("Hello")).output == "Hi"


def test_a_replay_reports_no_model_request_or_tool_call_again(durable, start):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    traced = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    agent = bot(Script(["stock"]), stock, capabilities=[traced])

    async def body(ctx):
        await agent.run("Hello")
        await ctx.sleep("later", "1h")

    start(body)
    durable.advance("2h")

    names = [span.name.split()[0] for span in spans.get_finished_spans()]
    assert (names.count("chat"), names.count("execute_tool")) == (2, 1)


def test_an_execution_keeps_its_way_when_the_library_changes_its_steps(durable, start):
    hooks, answers = Hooks(), []
    agent = bot(Script("Hi"), capabilities=[hooks])

    async def body(ctx):
        await agent.run("Hello")
        await ctx.wait_for_event("again", Nudged)

    old = start(body)
    durable.drain()

    @hooks.on.before_run
    async def upgraded(run):
        answers.append(await replay_patched(run, "pydantic_ai:change"))

    emit(Nudged())
    durable.drain()
    start(body)
    durable.drain()

    assert (old.status(), answers) == ("succeeded", [False, True])
