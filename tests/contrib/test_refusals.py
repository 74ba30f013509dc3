"""What cannot be replayed is refused before a model is asked, and the error names the fix."""

import asyncio
import subprocess
import sys

import pytest
from pydantic_ai import CancellationToken, RunContext
from pydantic_ai.toolsets import FunctionToolset

from durable_tasks import ExecutionFailed, Retry, UsageError
from durable_tasks.contrib.pydantic_ai import DurableTasksDurability
from tests.app.models import Note
from tests.contrib.agents import Script, asking, bot
from tests.support.notes import note
from tests.support.processes import ROOT

ONCE = Retry(attempts=1)


@pytest.mark.parametrize(
    ("agent_options", "run_options", "message"),
    [
        ({}, {"timeout": 60}, r"UsageError.*timeout=.*ctx\.sleep"),
        ({"model_settings": {"request_timeout": 9}}, {}, "request_timeout=9.*model_step_config"),
        ({"max_concurrency": 5}, {}, "UsageError.*max_concurrency=.*Limit"),
        ({}, {"cancellation_token": CancellationToken()}, "UserError.*cancellation_token"),
        ({}, {"toolsets": [FunctionToolset([note], id="late")]}, "UserError.*late"),
    ],
)
def test_an_option_that_cannot_be_replayed(durable, start, agent_options, run_options, message):
    model = Script("Hi")
    agent = bot(model, **agent_options)

    async def body(ctx):
        await agent.run("Hello", **run_options)

    handle = start(body, retry=ONCE)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=message):
        handle.result()
    assert model.asked == []


def test_a_run_in_a_plain_body(durable, start):
    agent = bot(Script("Hi"))
    handle = start(lambda ctx: asyncio.run(agent.run("Hello")).output)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"UsageError.*plain body.*async def"):
        handle.result()


def test_a_query_in_a_callback(durable, start):
    agent = bot(Script("Hi"))
    agent.instructions(lambda: str(Note.objects.count()))
    handle = start(asking(agent))
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"UsageError.*database.*in a step"):
        handle.result()


def test_a_ctx_call_in_a_tool(durable, start):
    async def nap(run: RunContext) -> None:
        await run.deps.sleep("nap", 1)

    agent = bot(Script(["nap"]), nap)

    async def body(ctx):
        await agent.run("Hello", deps=ctx)

    handle = start(body)
    durable.drain()

    with pytest.raises(ExecutionFailed, match="inside the step"):
        handle.result()


def test_a_tool_s_result_that_cannot_be_stored_is_not_retried(durable, start):
    def row():
        return Note()

    handle = start(asking(bot(Script(["row"]), row)))
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"SerializationError.*Note.*dict"):
        handle.result()


@pytest.mark.parametrize(
    "options",
    [
        {"stream": ""},
        {"step_config": {"retries": 3}},
        {"step_config": {"retry": 3}},
        {"model_step_config": {"timeout": 0}},
        {"model_step_config": {"timeout": "soon"}},
        {"model_step_config": Retry()},
    ],
)
def test_a_bad_option_is_refused_when_the_agent_is_made(options):
    with pytest.raises(UsageError):
        DurableTasksDurability(**options)


def test_the_package_needs_no_pydantic_ai_and_the_adapter_says_what_to_install():
    code = """
import sys, django
sys.modules["pydantic_ai"] = None
django.setup()
from durable_tasks import task
import durable_tasks.contrib.pydantic_ai
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)

    assert "pip install 'django-durable-tasks[pydantic-ai]'" in ran.stderr.splitlines()[-1]
