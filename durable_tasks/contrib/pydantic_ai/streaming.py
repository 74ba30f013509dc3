"""Writes the model's text to a stream as it comes."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.messages import (
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)

from durable_tasks.client.step_info import current_step


def writing_to(stream: str, then: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
    """A handler for inside a model's step, which passes each event on to the user's."""

    async def handle(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        written = _write(stream, events)
        if then:
            await then(ctx, written)
        # The user's handler may have stopped reading.
        async for _ in written:
            pass

    return handle


async def _write(
    stream: str, events: AsyncIterable[AgentStreamEvent]
) -> AsyncIterator[AgentStreamEvent]:
    step = current_step()
    async for event in events:
        match event:
            case (
                PartStartEvent(part=TextPart(content=text))
                | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            ) if text:
                step.write(text, stream)
        yield event
