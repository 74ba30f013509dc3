"""What an agent cannot do in a body."""

from pydantic_ai.models import ModelRequestContext
from pydantic_ai.settings import merge_model_settings

from durable_tasks.contrib.pydantic_ai import internals
from durable_tasks.exceptions import UsageError

_STEP_TIMEOUT = "DurableTasksDurability(model_step_config={'timeout': ...})"


def plain_body(name: str) -> UsageError:
    return UsageError(
        f"The agent {name!r} was run in a plain body, where every replay would ask the model "
        "again. Make the task `async def` and write `await agent.run(...)`."
    )


def run_timeout(name: str) -> UsageError:
    return UsageError(
        f"The agent {name!r} was run with timeout=, whose timer cannot be replayed. Make the run "
        "and `ctx.sleep(key, duration)` two tasks, `asyncio.wait` for the first, and cancel the "
        f"other. To limit each model request, use {_STEP_TIMEOUT}."
    )


def check_concurrency(name: str, agent: object) -> None:
    if internals.has_max_concurrency(agent):
        raise UsageError(
            f"The agent {name!r} has max_concurrency=, but one body cannot wait for a place that "
            "another holds. Give the task a Limit, or wrap the model in ConcurrencyLimitedModel."
        )


def check_request(name: str, request: ModelRequestContext) -> None:
    settings = merge_model_settings(request.model.settings, request.model_settings) or {}
    if (seconds := settings.get("request_timeout")) is not None:
        raise UsageError(
            f"The agent {name!r} has the model setting request_timeout={seconds!r}, whose timer "
            f"cannot be replayed. Use {_STEP_TIMEOUT}."
        )
