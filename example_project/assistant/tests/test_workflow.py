import asyncio

import pytest
from pydantic_ai.messages import UserPromptPart

from durable_tasks import Status, get_execution
from example_project.assistant import scripted, shop, steps
from example_project.assistant.models import Refund
from tests.support.engine.by_hand import pass_time

MODEL = "support__model.request_stream.scripted"
TOOL = "support__function_toolset__<agent>.call_tool:{}"


def shown(turn):
    """Its state, and then each text and each tool call's state."""
    turn.refresh_from_db()
    return [turn.state, *(part.get("text") or part["state"] for part in turn.parts)]


def state_of(refund):
    refund.refresh_from_db()
    return refund.state


def execution_of(turn):
    turn.refresh_from_db()
    return get_execution(turn.execution_id)


@pytest.fixture
def heard(monkeypatch):
    """The questions in the model's latest request."""
    questions, reply_to = [], scripted.reply_to

    def listen(messages):
        parts = [part for message in messages for part in message.parts]
        questions[:] = [part.content for part in parts if isinstance(part, UserPromptPart)]
        return reply_to(messages)

    monkeypatch.setattr(scripted, "reply_to", listen)
    return questions


def test_tools_run_side_by_side(ask, durable, monkeypatch):
    both = asyncio.Barrier(2)

    async def meet(order):
        await both.wait()
        return "Met."

    monkeypatch.setattr(shop, "describe", meet)
    monkeypatch.setattr(shop, "track", meet)
    turn = ask("Where is order 1002?")
    durable.drain(replay_each_step=True)

    intro = "I will check with the shop and the carrier."
    assert shown(turn) == ["answered", intro, "success", "success", "Met. Met."]


def test_an_idle_conversation_ends_and_the_next_execution_remembers(ask, durable, heard):
    first = ask("Hello")
    durable.advance("11m")
    assert execution_of(first).status() == Status.SUCCEEDED

    second = ask("Again")
    durable.drain()
    assert execution_of(second) != execution_of(first)
    assert heard == ["Hello", "Again"]


def test_queued_questions_are_answered_in_order_with_a_bounded_history(
    ask, durable, heard, monkeypatch
):
    monkeypatch.setattr(steps, "TURNS_REMEMBERED", 2)
    turns = [ask(text) for text in "abcd"]
    durable.drain()

    assert [shown(turn) for turn in turns] == [["answered", scripted.HELP]] * 4
    assert heard == ["b", "c", "d"]


@pytest.mark.parametrize("key", ["begin", MODEL, "complete", "save"])
def test_a_crash_doubles_no_text(ask, durable, key):
    durable.crash_after(key)
    turn = ask("Hello")
    durable.drain()

    assert shown(turn) == ["answered", scripted.HELP]


def test_a_model_that_keeps_failing_ends_only_that_turn(ask, durable, monkeypatch):
    async def break_off(text):
        yield "Half\0"
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(scripted, "speak", break_off)
        first = ask("Hello")
        durable.advance("1m")
    second = ask("Hello")
    durable.drain()

    assert shown(first) == ["failed", "Half"]
    assert shown(second) == ["answered", scripted.HELP]


def test_stop_keeps_what_was_shown_and_the_model_remembers_the_question(ask, stop, durable, heard):
    durable.hold_step(TOOL.format("track_order"))
    first = ask("Where is order 1002?")
    durable.drain()
    stop(first)
    second = ask("Hello")
    durable.drain(replay_each_step=True)

    intro = "I will check with the shop and the carrier."
    assert shown(first) == ["stopped", intro, "success", "interrupted"]
    assert shown(second) == ["answered", scripted.HELP]
    assert heard == ["Where is order 1002?", "Hello"]


def test_a_question_stopped_before_its_turn_never_reaches_the_model(ask, stop, durable, heard):
    turn = ask("Hello")
    stop(turn)
    durable.drain()

    assert (shown(turn), heard) == (["stopped"], [])


def test_a_late_stop_does_not_stop_the_next_answer(ask, stop, durable):
    durable.hold_step("save")
    first, second = ask("One"), ask("Two")
    durable.drain()
    stop(first)
    durable.release_step("save")
    durable.hold_step(MODEL)
    durable.drain()
    stop(first)
    durable.drain()
    durable.release_step(MODEL)
    durable.drain()

    assert shown(first) == shown(second) == ["answered", scripted.HELP]


def test_a_refund_is_asked_for_and_paid_once(ask, decide, durable):
    durable.crash_after(TOOL.format("refund_order"))
    first = ask("Refund order 1001")
    durable.advance("1h")
    refund = Refund.objects.get()
    assert (refund.state, execution_of(first).status()) == ("waiting", Status.WAITING)

    decide(refund, "approved")
    second = ask("Refund it again")
    durable.drain(replay_each_step=True)

    assert Refund.objects.get().state == "paid"
    assert shown(first)[2:] == ["success", "$49.00 for order 1001 is on its way back to your card."]
    assert shown(second)[2:] == ["failed", "Order 1001 has already been refunded."]


def test_a_rejected_refund_is_not_paid(refund, decide, durable):
    decide(refund, "rejected")
    durable.drain()

    assert state_of(refund) == "rejected"
    assert shown(refund.turn)[2:] == ["denied", "The refund was rejected."]


def test_a_refund_that_nobody_decides_is_withdrawn(refund, durable):
    durable.advance("25h")

    assert state_of(refund) == "withdrawn"
    assert shown(refund.turn)[-1] == "Nobody decided on the refund in time."


def test_stop_withdraws_a_refund(refund, ask, stop, decide, durable):
    stop(refund.turn)
    assert "was not counted" in decide(refund, "approved").text
    following = ask("Hello")
    durable.drain(replay_each_step=True)

    assert state_of(refund) == "withdrawn"
    assert shown(following) == ["answered", scripted.HELP]


def test_nobody_is_asked_to_refund_an_unknown_order(ask, durable):
    turn = ask("Refund order 9999")
    durable.drain()

    assert shown(turn)[-1] == "There is no order 9999."
    assert not Refund.objects.exists()


def test_a_cancelled_conversation_closes_its_refund_and_can_go_on(
    refund, ask, decide, durable, customer, url
):
    execution_of(refund.turn).cancel()
    durable.drain()
    assert execution_of(refund.turn).status() == Status.CANCELLED
    assert "was not counted" in decide(refund, "approved").text
    following = ask("Hello")
    durable.drain()

    page = customer.get(url).text
    assert "the workflow was cancelled" in page
    assert "Withdrawn" in page
    assert shown(following) == ["answered", scripted.HELP]


def test_a_question_that_comes_just_after_the_timeout_is_answered_by_a_new_execution(ask, durable):
    first = ask("What is the returns policy?")
    durable.drain()
    ending = execution_of(first)
    pass_time("11m")
    late = ask("What is the returns policy?")
    assert execution_of(late) == ending
    durable.drain()

    assert shown(late) == shown(first)
    assert execution_of(late) != ending
