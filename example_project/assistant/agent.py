"""The agent and its tools."""

from django.conf import settings
from pydantic_ai import Agent, ApprovalRequired, RunContext, ToolFailed
from pydantic_ai.capabilities import HandleDeferredToolCalls

from durable_tasks import Retry
from durable_tasks.contrib.pydantic_ai import DurableTasksDurability
from example_project.assistant import approvals, scripted, shop, transcript
from example_project.assistant.deps import Deps
from example_project.assistant.models import Refund

support = Agent(
    settings.ASSISTANT_MODEL or scripted.model,
    name="support",
    deps_type=Deps,
    instructions=(
        "You are the support assistant of a shop. Answer briefly, in plain text. "
        f"The customer's orders are {list(shop.ORDERS)}. The returns policy: {scripted.POLICY}"
    ),
    capabilities=[
        DurableTasksDurability(
            # The handler writes the text instead, to a stream for each turn.
            stream=None,
            event_stream_handler=transcript.write_events,
            # Someone is watching, so give up soon.
            step_config={"timeout": "2m", "retry": Retry(attempts=3, delay="1s")},
        ),
        HandleDeferredToolCalls(approvals.decide_all),
    ],
)


@support.tool_plain
async def find_order(number: int) -> str:
    """What was ordered, and for how much."""
    return await shop.describe(_order(number))


@support.tool_plain
async def track_order(number: int) -> str:
    """Where the order's parcel is."""
    return await shop.track(_order(number))


# Atomic, so that a crash neither asks nor pays twice, and sequential, so that two calls do not
# both find the order unpaid. Give a real payment provider `current_step().idempotency_key`.
@support.tool(sequential=True, metadata={"durable_tasks": {"atomic": True}})
def refund_order(run: RunContext[Deps], number: int) -> str:
    """Refund a whole order, if a member of staff approves."""
    order, turn_id = _order(number), run.deps.turn_id
    refunds = Refund.objects.filter(turn__conversation__turns=turn_id, order_number=number)
    if refunds.filter(state=Refund.State.PAID).exists():
        raise ToolFailed(f"Order {number} has already been refunded.")
    this_call = {"turn_id": turn_id, "call_id": run.tool_call_id}
    if not run.tool_call_approved:
        refund = Refund.objects.create(**this_call, order_number=number, amount=order.total)
        raise ApprovalRequired(metadata={"refund_id": refund.pk})
    refunds.filter(**this_call).update(state=Refund.State.PAID)
    return f"${order.total} for order {number} is on its way back to your card."


def _order(number: int) -> shop.Order:
    if number not in shop.ORDERS:
        raise ToolFailed(f"There is no order {number}.")
    return shop.ORDERS[number]
