"""The model's text goes to a stream."""

from pydantic_ai.messages import FunctionToolCallEvent

from durable_tasks import current_step
from tests.contrib.agents import MODEL, Script, asking, bot, keys, text


def look() -> str:
    return "found it"


def test_the_text_is_written_piece_by_piece_and_once(settle, start):
    handle = start(asking(bot(Script(["look"]), look)))
    settle()

    assert [(each.key, each.value) for each in handle.stream()] == [
        (MODEL, "found "),
        (MODEL, "it"),
    ]


def test_the_text_of_a_request_that_a_crash_repeats_is_read_once(durable, start):
    durable.crash_after(MODEL)
    handle = start(asking(bot(Script("One two"))))
    durable.drain()

    assert text(handle) == ["One ", "two"]


def test_the_stream_can_have_another_name(durable, start):
    handle = start(asking(bot(Script("Hi"), durability={"stream": "answer"})))
    durable.drain()

    assert (text(handle), text(handle, "answer")) == ([], ["Hi"])


def test_without_a_stream_the_model_is_not_asked_to_stream(durable, start):
    handle = start(asking(bot(Script("Hi"), durability={"stream": None})))
    durable.drain()

    assert (handle.result(), text(handle), keys(handle)[1:]) == ("Hi", [], ["bot__model.request"])


def test_a_handler_runs_in_steps_and_can_write_more(durable, start):
    async def show_tools(run, events):
        async for event in events:
            if isinstance(event, FunctionToolCallEvent):
                current_step().write({"tool": event.part.tool_name})

    agent = bot(Script(["look"]), look, durability={"event_stream_handler": show_tools})
    handle = start(asking(agent))
    durable.drain(replay_each_step=True)

    assert text(handle) == [{"tool": "look"}, "found ", "it"]


def test_a_handler_that_stops_reading_costs_the_stream_nothing(durable, start):
    async def glance(run, events):
        async for _ in events:
            return

    handle = start(asking(bot(Script("A b c"), durability={"event_stream_handler": glance})))
    durable.drain()

    assert text(handle) == ["A ", "b ", "c"]
