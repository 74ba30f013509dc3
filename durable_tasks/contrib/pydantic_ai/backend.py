"""Runs each of an agent's operations as a step."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic_ai import Agent, ToolsetTool
from pydantic_ai.durable_exec import (
    BoundDurableOperation,
    CapabilityOperationParams,
    DurableOperation,
    DurableOperationId,
    DynamicToolsetCallToolParams,
    JournalCallableOperationBackend,
    ParameterTransport,
    ParameterTransports,
    RoleBasedOperationConfig,
    ToolsetCallToolParams,
)

from durable_tasks.client.step_info import current_step
from durable_tasks.contrib.pydantic_ai import internals, model_errors, run_state
from durable_tasks.contrib.pydantic_ai.config import (
    METADATA_KEY,
    StepConfig,
    giving_up_when_hopeless,
    read_config,
)
from durable_tasks.contrib.pydantic_ai.threads import StepThread
from durable_tasks.exceptions import StepFailed, UsageError
from durable_tasks.replay.coroutines.current import RunningBody, current_body

P = TypeVar("P")
W = TypeVar("W")
R = TypeVar("R")


class _AsTheyAre(ParameterTransport[P, P]):
    def dump(self, params: P) -> P:
        return params

    def load(self, payload: P, *, runtime: object) -> P:
        return payload


class _Transports(ParameterTransports):
    """With the default one, a toolset that a step has entered would be left in the body."""

    def dynamic_get_tools(self, toolset: object) -> ParameterTransport[Any, Any]:
        return _AsTheyAre()


class StepBackend(JournalCallableOperationBackend[StepConfig]):
    parameter_transports = _Transports()

    def __init__(
        self, name: str, default_model_id: str | None, model: StepConfig, other: StepConfig
    ) -> None:
        def for_tool(_: DurableOperationId, tool: object, tool_name: str) -> StepConfig:
            metadata = tool.tool_def.metadata if isinstance(tool, ToolsetTool) else None
            where = f"metadata[{METADATA_KEY!r}] of the tool {tool_name!r}"
            return other | read_config((metadata or {}).get(METADATA_KEY), where)

        config = RoleBasedOperationConfig(
            model=model, event=other, capability=other, tool=other, resolve_tool=for_tool
        )
        super().__init__(agent_name=name, default_model_id=default_model_id, config=config)

    def bind(self, operation: DurableOperation[P, W, R]) -> BoundDurableOperation[P, W, R]:
        return super().bind(replace(operation, handler=_with_usage_of_its_own(operation.handler)))

    def execution_attempt(self) -> int:
        return current_step().attempt

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: StepConfig,
    ) -> object:
        running, has_run = the_body(), False
        retry = giving_up_when_hopeless(config.get("retry", running.retry))

        async def step() -> dict[str, Any]:
            nonlocal has_run
            has_run = True
            internals.leave_the_body()
            with Agent.using_thread_executor(StepThread()), model_errors.storing(retry):
                return {"value": await body(), "at": datetime.now(UTC)}

        caller = running.ctx.using(
            retry=retry, timeout=config.get("timeout"), atomic=config.get("atomic")
        )
        try:
            stored = await caller.step(name, step)
        except StepFailed as failure:
            run_state.step_ended(None, was_replayed=not has_run)
            raise model_errors.restore(failure) from None
        run_state.step_ended(stored["at"], was_replayed=not has_run)
        return stored["value"]


def the_body() -> RunningBody:
    if running := current_body():
        return running
    raise UsageError(
        "An agent's run was started in a task's body and went on outside it. Await the whole run "
        "in the body, or make the whole run one step."
    )


def _with_usage_of_its_own(handler: Callable[[Any], Awaitable[Any]]) -> Callable[[Any], Any]:
    """A step that runs another agent adds to `ctx.usage`. Only its stored result may do that."""

    async def handle(params: Any) -> Any:
        if isinstance(params, ToolsetCallToolParams | DynamicToolsetCallToolParams):
            ctx = replace(params.ctx, usage=deepcopy(params.ctx.usage))
            call = handler(replace(params, ctx=ctx))
            return await internals.record_child_workflow_usage(ctx, call)
        if isinstance(params, CapabilityOperationParams):
            ctx = replace(params.run_context, usage=deepcopy(params.run_context.usage))
            params = replace(params, run_context=ctx)
        return await handler(params)

    return handle
