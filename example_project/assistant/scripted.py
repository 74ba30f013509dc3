"""A stand-in for a language model. It picks one of a few answers by the words of the question."""

import asyncio
import json
import re
from collections.abc import AsyncIterator

from pydantic_ai.messages import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

SECONDS_A_WORD = 0.06

POLICY = (
    "You can return anything within 30 days of its delivery, for any reason. Pack it as it came, "
    "stick on the label from the box, and hand it in at any post office. We pay the postage.\n\n"
    "If something arrived broken, you need not send it back. Tell me the order's number and I will "
    "ask for a refund. A person checks each one, usually within the hour, and the money goes back "
    "to the card that you paid with."
)
HELP = (
    "I follow a script, so I know only three things: where an order is, how to ask for a refund, "
    "and the returns policy. Your orders are 1001 and 1002."
)


def reply_to(messages: list[ModelMessage]) -> tuple[str, list[DeltaToolCall]]:
    """What to say, and the tools to call after it."""
    last = messages[-1].parts
    if not any(isinstance(part, UserPromptPart) for part in last):
        return " ".join(str(part.content) for part in last if isinstance(part, ToolReturnPart)), []

    parts = [part for message in messages for part in message.parts]
    questions = [str(part.content).lower() for part in parts if isinstance(part, UserPromptPart)]
    # "Refund it" means the order that was named last.
    numbers = re.findall(r"\b[0-9]{4}\b", " ".join(questions))
    if re.search("return|policy", questions[-1]):
        return POLICY, []
    if numbers and "refund" in questions[-1]:
        return "I will ask for a refund. A person has to approve it.", _calls(numbers[-1], "refund")
    if numbers and re.search("where|order|track", questions[-1]):
        return "I will check with the shop and the carrier.", _calls(numbers[-1], "find", "track")
    return HELP, []


def _calls(number: str, *verbs: str) -> list[DeltaToolCall]:
    return [DeltaToolCall(f"{verb}_order", json.dumps({"number": int(number)})) for verb in verbs]


async def speak(text: str) -> AsyncIterator[str]:
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(SECONDS_A_WORD)
        yield word


async def _stream(
    messages: list[ModelMessage], info: AgentInfo
) -> AsyncIterator[str | DeltaToolCalls]:
    text, calls = reply_to(messages)
    async for word in speak(text):
        yield word
    if calls:
        yield dict(enumerate(calls))


model = FunctionModel(stream_function=_stream, model_name="scripted")
