"""What the adapter needs of pydantic-ai and its engine interface does not export."""

from collections.abc import Iterable

from pydantic_ai import Agent
from pydantic_ai._enqueue import _UNIT_BODIES_RUN_HERE
from pydantic_ai._model_request_attempts import AttemptTiming, attempt_timing, mark_attempt_timing
from pydantic_ai._utils import _disable_threads, disable_threads, override_now_utc
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.durable_exec._toolset import record_child_workflow_usage
from pydantic_ai.durable_exec._utils import mark_streamed_before_failing, streamed_before_failing
from pydantic_ai.models import Model

__all__ = [
    "AttemptTiming",
    "attempt_timing",
    "decode_model_error",
    "disable_threads",
    "encode_model_error",
    "has_max_concurrency",
    "keep_open",
    "leave_the_body",
    "mark_attempt_timing",
    "mark_streamed_before_failing",
    "override_now_utc",
    "record_child_workflow_usage",
    "streamed_before_failing",
]


def has_max_concurrency(agent: object) -> bool:
    return isinstance(agent, Agent) and agent._concurrency_limiter is not None


def keep_open(agent: object, models: Iterable[Model]) -> None:
    """Or a run that picks one would close its client from the body, under other runs' steps."""
    if isinstance(agent, Agent):
        agent._entered_model_ids.update(map(id, models))


def leave_the_body() -> None:
    """For a step, which starts with a copy of the body's context variables."""
    _disable_threads.set(False)
    # Or what it emits would reach the body at a moment that no replay can repeat.
    _UNIT_BODIES_RUN_HERE.set(None)
