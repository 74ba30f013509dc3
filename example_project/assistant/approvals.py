"""Waiting for a person to decide a refund. This runs in the body, so the wait holds no worker."""

from datetime import timedelta

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied

from durable_tasks import AsyncContext, WaitTimeout
from example_project.assistant.deps import Deps
from example_project.assistant.events import RefundDecided

TIME_TO_DECIDE = timedelta(days=1)


async def decide_all(run: RunContext[Deps], asked: DeferredToolRequests) -> DeferredToolResults:
    results = DeferredToolResults()
    for call in asked.approvals:
        refund_id = asked.metadata[call.tool_call_id]["refund_id"]
        results.approvals[call.tool_call_id] = await _decision(run.deps.ctx, refund_id)
    return results


async def _decision(ctx: AsyncContext, refund_id: int) -> bool | ToolDenied:
    # It comes as a message, so it is kept if the click is quicker than this wait.
    decided = RefundDecided.where(refund_id=refund_id)
    try:
        decision = await ctx.wait_for_event("decision", decided, timeout=TIME_TO_DECIDE)
    except WaitTimeout:
        return ToolDenied("Nobody decided on the refund in time.")
    return decision.approved or ToolDenied("The refund was rejected.")
