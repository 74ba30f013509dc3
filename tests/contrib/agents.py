"""Scripted agents, and ways to look at what they have stored."""

import json

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from durable_tasks.contrib.pydantic_ai import DurableTasksDurability
from durable_tasks.models import Step

START = "bot__start"
MODEL = "bot__model.request_stream"


def tool_key(name):
    return f"bot__function_toolset__<agent>.call_tool:{name}"


class Script(FunctionModel):
    """Its nth response in a conversation is its nth reply: text, or a list of tools to call.

    After the last, it says what the tools have returned.
    """

    def __init__(self, *replies):
        self.replies = replies
        # For each request, the number of responses that came before it.
        self.asked = []
        super().__init__(self._respond, stream_function=self._stream)

    async def _respond(self, messages, info):
        self.asked.append(number := sum(isinstance(each, ModelResponse) for each in messages))
        reply = self.replies[number] if number < len(self.replies) else returns(messages)
        if isinstance(reply, str):
            return ModelResponse([TextPart(reply)])
        return ModelResponse([ToolCallPart(name, args) for name, args in map(_call, reply)])

    async def _stream(self, messages, info):
        for index, part in enumerate((await self._respond(messages, info)).parts):
            if isinstance(part, TextPart):
                for word in part.content.replace(" ", " \0").split("\0"):
                    yield word
            else:
                yield {index: DeltaToolCall(part.tool_name, json.dumps(part.args))}


def _call(call):
    return (call, {}) if isinstance(call, str) else call


def returns(messages):
    parts = [part for message in messages for part in message.parts]
    return " ".join(str(p.content) for p in parts if isinstance(p, ToolReturnPart)) or "nothing"


def bot(model, *tools, capabilities=(), durability=None, **options):
    durable = DurableTasksDurability(**(durability or {}))
    return Agent(model, name="bot", tools=tools, capabilities=[*capabilities, durable], **options)


def asking(agent):
    async def body(ctx):
        return (await agent.run("Hello")).output

    return body


def calls(handle):
    return Step.objects.filter(execution_id=handle.id, ordinal=0).exclude(key="").order_by("id")


def keys(handle):
    return [*calls(handle).values_list("key", flat=True)]


def forget_after(handle, count):
    """Leave the history as a crash would have, once that many outcomes were stored."""
    later = [*calls(handle).order_by("turn", "id").values_list("id", flat=True)][count:]
    Step.objects.filter(id__in=later).delete()


def text(handle, name="default"):
    """What a reader of the stream ends with."""
    chunks = {}
    for item in handle.stream(name):
        if hasattr(item, "cursors"):
            chunks = {at: value for at, value in chunks.items() if at not in item.cursors}
        else:
            chunks[item.cursor] = item.value
    return [*chunks.values()]
