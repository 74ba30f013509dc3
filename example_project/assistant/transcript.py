"""What the page shows of an answer. Steps write it to the turn's stream, piece by piece.

A chunk is a piece of text, a dict with news of a tool call, or one of the two signals below.
"""

from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    AgentStreamEvent,
    DeferredToolRequestsEvent,
    FunctionToolCallEvent,
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)

from durable_tasks import Chunk, current_step, get_execution
from example_project.assistant.deps import Deps

CHANGED = {"signal": "changed"}
COMPLETE = {"signal": "complete"}


def stream_name(turn_id: int) -> str:
    """Each turn has its own, so that a reload does not read the whole conversation again."""
    return f"turn-{turn_id}"


def write(turn_id: int, value: str | dict[str, str]) -> None:
    current_step().write(value, stream_name(turn_id))


async def write_events(run: RunContext[Deps], events: AsyncIterable[AgentStreamEvent]) -> None:
    turn_id = run.deps.turn_id
    async for event in events:
        match event:
            case (
                PartStartEvent(part=TextPart(content=text))
                | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            ) if text:
                # A JSONField cannot hold NUL.
                write(turn_id, text.replace("\0", ""))
            case FunctionToolCallEvent(part=call):
                label = f"{call.tool_name} {call.args_as_json_str()}".replace("\0", "")
                write(turn_id, {"call": call.tool_call_id, "label": label, "state": "running"})
            case DeferredToolRequestsEvent(requests=requests):
                for call in requests.approvals:
                    write(turn_id, {"call": call.tool_call_id, "state": "waiting"})
            case FunctionToolResultEvent(part=result):
                write(turn_id, {"call": result.tool_call_id, "state": result.outcome})


def read(turn_id: int) -> list[dict[str, str]]:
    """The paragraphs and tool calls up to COMPLETE, as chat.js also puts them together."""
    chunks: dict[str, Any] = {}
    for entry in get_execution(current_step().execution_id).stream(stream_name(turn_id)):
        if not isinstance(entry, Chunk):
            for cursor in entry.cursors:
                del chunks[cursor]
        elif entry.value == COMPLETE:
            break
        else:
            chunks[entry.cursor] = entry.value

    parts: list[dict[str, str]] = []
    calls: dict[str, dict[str, str]] = {}
    for value in chunks.values():
        if isinstance(value, str):
            if not parts or "text" not in parts[-1]:
                parts.append({"text": ""})
            parts[-1]["text"] += value
        elif "call" in value:
            if value["call"] not in calls:
                parts.append(calls.setdefault(value["call"], {}))
            calls[value["call"]].update(value)
    for call in calls.values():
        if call["state"] in ("running", "waiting"):
            call["state"] = "interrupted"
    return parts
