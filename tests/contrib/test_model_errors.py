"""A model's error is retried as a step's is, and reaches the body as itself."""

import pytest
from pydantic_ai.capabilities import ModelFallback, RetryOnModelErrors
from pydantic_ai.exceptions import (
    ModelAuthenticationError,
    ModelHTTPError,
    ModelRateLimitError,
    ModelServerError,
)

from durable_tasks import ExecutionFailed, Retry, Status, StepFailed
from durable_tasks.models import Execution, FailedAttempt
from tests.contrib.agents import MODEL, Script, asking, bot, calls, keys, text

ONCE = {"model_step_config": {"retry": Retry(attempts=1)}}


def http(status, category=ModelServerError, **fields):
    return ModelHTTPError.for_category(category, status_code=status, model_name="m", **fields)


class Failing(Script):
    """It raises these errors first, each after that many words."""

    def __init__(self, *errors, after=0):
        super().__init__("One two three")
        self.errors, self.after = [*errors], after

    async def _stream(self, messages, info):
        words = [word async for word in super()._stream(messages, info)]
        for word in words[: self.after] if self.errors else words:
            yield word
        if self.errors:
            raise self.errors.pop(0)


def test_an_answer_that_fails_halfway_is_retried_and_read_once(durable, start):
    handle = start(asking(bot(Failing(http(500), after=2))))
    durable.advance("1m")

    assert handle.result() == "One two three"
    assert text(handle) == ["One ", "two ", "three"]


def test_the_pause_is_the_one_that_the_provider_asks_for(durable, start):
    busy = http(429, ModelRateLimitError, headers={"retry-after": "1800", "set-cookie": "secret"})
    handle = start(asking(bot(Failing(busy))))
    durable.advance("25m")
    assert handle.status() != Status.SUCCEEDED
    durable.advance("10m")

    assert handle.result() == "One two three"
    assert "secret" not in FailedAttempt.objects.get().error


def test_a_rejected_request_fails_the_execution_at_once_and_retry_asks_again(durable, start):
    handle = start(asking(bot(Failing(http(401, ModelAuthenticationError)))))
    durable.drain()
    with pytest.raises(ExecutionFailed, match="401"):
        handle.result()
    assert Execution.objects.get().attempt == 1
    handle.retry()
    durable.drain()

    assert handle.result() == "One two three"


@pytest.mark.parametrize(
    ("body", "kept"), [({"why": "full"}, True), ("x" * 50_000, False)], ids=["small", "huge"]
)
def test_the_body_gets_the_error_as_its_own_class_and_as_step_failed(durable, start, body, kept):
    agent = bot(Failing(http(503, body=body)), durability=ONCE)

    async def catch(ctx):
        try:
            await agent.run("Hello")
        except ModelServerError as error:
            assert isinstance(error, StepFailed) and error.caused_by(ModelHTTPError)
            return error.status_code, error.key, error.body

    handle = start(catch)
    durable.drain(replay_each_step=True)

    assert handle.result() == (503, MODEL, body if kept else None)


def test_a_fallback_answers_and_its_messages_replay_alike(durable, start):
    first, second = Failing(http(503)), Script("Second here")
    options = {**ONCE, "models": {"second": second}}
    agent = bot(first, capabilities=[ModelFallback("second")], durability=options)

    async def body(ctx):
        result = await agent.run("Hello")
        await ctx.step("save", len, result.all_messages_json())
        await ctx.step("last", int)
        return result.output

    handle = start(body)
    durable.drain(replay_each_step=True)

    assert (handle.result(), first.asked, second.asked) == ("Second here", [0], [0])


def test_a_body_neither_opens_nor_closes_a_model_that_all_runs_share(durable, start):
    class Shared(Script):
        async def __aenter__(self):
            raise AssertionError

    options = {**ONCE, "models": {"second": Shared("Second here")}}
    agent = bot(Failing(http(503)), capabilities=[ModelFallback("second")], durability=options)
    handle = start(asking(agent))
    durable.drain()

    assert handle.result() == "Second here"


def test_when_every_model_has_failed_retry_asks_the_first_again(durable, start):
    first, second = Failing(http(503)), Failing(http(503))
    options = {**ONCE, "models": {"second": second}}
    handle = start(asking(bot(first, capabilities=[ModelFallback("second")], durability=options)))
    durable.drain()
    assert handle.status() == Status.FAILED
    handle.retry()
    durable.drain()

    assert (handle.result(), first.asked, second.asked) == ("One two three", [0, 0], [0])


def test_no_fallback_adds_its_answer_to_half_of_another(durable, start):
    second = Script("Second here")
    options = {**ONCE, "models": {"second": second}}
    first = Failing(http(503), after=1)
    handle = start(asking(bot(first, capabilities=[ModelFallback("second")], durability=options)))
    durable.drain()

    assert (handle.status(), second.asked) == (Status.FAILED, [])


def test_the_library_s_sleep_suspends_the_execution(durable, start):
    busy = http(429, ModelRateLimitError, headers={"retry-after": "1800"})
    patient = RetryOnModelErrors(max_delay=3600)
    handle = start(asking(bot(Failing(busy), capabilities=[patient], durability=ONCE)))
    durable.drain(replay_each_step=True)
    assert (handle.status(), keys(handle)[-1]) == (Status.WAITING, "bot__sleep")
    durable.advance("1h", replay_each_step=True)

    assert handle.result() == "One two three"
    assert calls(handle).get(key="bot__sleep").kind == "sleep"
