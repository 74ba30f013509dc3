"""The capability that tells pydantic-ai how to run in an async body."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationBackend,
    conversation_id_from_run_id,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT

from durable_tasks.client import scope
from durable_tasks.contrib.pydantic_ai import internals, refusals, run_state, streaming
from durable_tasks.contrib.pydantic_ai.backend import StepBackend, the_body
from durable_tasks.contrib.pydantic_ai.config import METADATA_KEY, StepConfig, read_config
from durable_tasks.exceptions import Cancelled, ReplayMismatch, SerializationError, Suspended
from durable_tasks.replay.coroutines.current import current_body
from durable_tasks.values.names import check_name


def _unstorable(error: Exception) -> SerializationError:
    return SerializationError(
        f"Cannot store the result of an agent's step: {error}. Return what pydantic can turn into "
        "JSON, such as a dict of a row's fields in place of the model instance."
    )


class DurableTasksDurability(BaseDurabilityCapability[AgentDepsT]):
    """In an async body, makes the agent's model requests and tool calls steps.

    Anywhere else, also inside a step, the agent runs as it would without this.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="django-durable-tasks",
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=JSON_CODEC,
        serialization_failure=_unstorable,
        # A body can neither open nor close a connection, so each step has its own.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        # Their tools would run in the body, on every replay.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_config_key=METADATA_KEY,
        cancellation_error_types=(Cancelled,),
        control_flow_error_types=(Suspended,),
        nondeterminism_error_types=(ReplayMismatch,),
        thread_wakeable_loop=False,
    )
    # Or the tools that a capability adds by wrapping the toolset would run in the body.
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        *,
        stream: str | None = "default",
        step_config: StepConfig | None = None,
        model_step_config: StepConfig | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._stream = None if stream is None else check_name(stream, "stream")
        self._step_config = read_config(step_config, "step_config")
        self._model_step_config = read_config(model_step_config, "model_step_config")

    @property
    def in_durable_context(self) -> bool:
        return current_body() is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        model = self._step_config | self._model_step_config
        return StepBackend(self.name, self.default_model_id, model, self._step_config)

    def get_default_run_id(self) -> str | None:
        running = current_body()
        return str(running.new_id(f"{self.name}__run_id")) if running else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def get_run_start_time(self, run_id: str) -> datetime | None:
        """Asked only of a run with a timeout."""
        if self.in_durable_context:
            raise refusals.run_timeout(self.name)
        return None

    async def for_run(self, ctx: RunContext[AgentDepsT]) -> AbstractCapability[AgentDepsT]:
        if self.in_durable_context:
            refusals.check_concurrency(self.name, self.agent)
            internals.keep_open(self.agent, self._registered_models.values())
        elif scope.in_body.get():
            raise refusals.plain_body(self.name)
        return await super().for_run(ctx)

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if not self.in_durable_context:
            return await handler()
        start = await the_body().ctx.now(f"{self.name}__start")
        with internals.disable_threads(), run_state.starting_at(start):
            return await super().wrap_run(ctx, handler=handler)

    async def prepare_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.in_durable_context:
            refusals.check_request(self.name, request_context)
        return await super().prepare_model_request(ctx, request_context)

    async def durable_sleep(self, seconds: float) -> None:
        await the_body().ctx.sleep(f"{self.name}__sleep", max(seconds, 0))

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """Whether the model is asked to stream."""
        writes = self._stream is not None and self.in_durable_context
        return writes or super().has_wrap_run_event_stream

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT] | None:
        handler = super()._model_stream_event_handler()
        return handler if self._stream is None else streaming.writing_to(self._stream, handler)

    async def _patched(self, patch_id: str) -> bool:
        """How pydantic-ai changes its own steps under live executions."""
        answers = run_state.patches()
        if patch_id not in answers:
            answers[patch_id] = await the_body().ctx.patched(patch_id)
        return answers[patch_id]

    def _rolls_up_child_workflow_usage(self) -> bool:
        return True
