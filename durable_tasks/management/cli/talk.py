"""An execution's messages and streams, as `show` gives them."""

from typing import Any

from durable_tasks.insight.execution import messages, streams
from durable_tasks.management.cli.terminal import Terminal, in_words, when
from durable_tasks.models import Execution


class Talk:
    def __init__(self, execution: Execution, limit: int) -> None:
        self.unread = messages.count_unread(execution)
        self._messages = messages.read(list(messages.of(execution)[:limit]))[::-1]
        self._streams = streams.read(execution.id)

    def as_json(self) -> dict[str, Any]:
        return {
            "messages": [_message(each) for each in self._messages],
            "streams": [_stream(each) for each in self._streams.shown],
            "has_more_streams": self._streams.has_more,
        }

    def print(self, terminal: Terminal) -> None:
        if self._messages or self._streams.shown:
            terminal.line()
        for message in self._messages:
            state = message.state + (f" at {message.read_by!r}" if message.read_by else "")
            reply = f" -> {in_words(message.reply)}" if message.reply else ""
            event = in_words(message.event)
            terminal.line(f"{when(message.sent_at)}  message, {state}: {event}{reply}")
        for stream in self._streams.shown:
            terminal.line(f"{when(stream.written_at)}  stream {stream.name!r}: {stream.in_words}")
            for chunk in stream.last:
                terminal.line(f"    {chunk.key}: {chunk.value}")
        if self._streams.has_more:
            terminal.line("It has more streams.")


def _message(message: messages.MessageView) -> dict[str, Any]:
    return {
        "id": message.id,
        "sent_at": message.sent_at,
        "event": in_words(message.event),
        "state": message.state,
        "read_by": message.read_by,
        "reply": message.reply and in_words(message.reply),
    }


def _stream(stream: streams.Stream) -> dict[str, Any]:
    return {
        "name": stream.name,
        "chunks": stream.count,
        "bytes": stream.bytes,
        "retracted": stream.retracted,
        "is_partial": stream.is_partial,
        "written_at": stream.written_at,
        "last": [{"key": chunk.key, "value": chunk.value} for chunk in stream.last],
    }
