"""Messages and streams in the admin and in `durable show`."""

import re

import pytest

from durable_tasks import ExecutionEnded, current_step, task
from tests.admin.pages import section, url_of
from tests.management.test_json_output import assert_fields
from tests.messages.talk import Said, conversation, say, tell
from tests.support.cli import printed, shown
from tests.support.engine.by_hand import run_ready
from tests.support.events import Decided

pytestmark = pytest.mark.django_db

MARKUP = "<script>alert(1)</script>\x1b[31m"


def test_the_admin_and_the_terminal_show_what_became_of_each_message(durable, admin_client):
    handle = conversation.start()
    say(handle, "hello", "fail", MARKUP)
    durable.drain()

    page = admin_client.get(url_of(handle))
    text = section(page, "inbox")
    assert "Messages (3, 1 unread)" in text
    assert "answered next Said(text='hello', topic='') Reply 'HELLO'" in text
    assert "<script>alert" not in page.text
    facts = shown(handle)
    assert [each["state"] for each in facts["messages"]] == ["answered", "read", "unread"]
    assert_fields(facts["messages"][0], "id sent_at event state read_by reply")
    assert facts["unread_messages"] == 1
    lines = printed("show", handle.id)
    assert "message, answered at 'next': Said(text='hello', topic='') -> 'HELLO'" in lines
    assert "\x1b" not in lines


def test_what_an_ended_execution_left_is_moving_or_never_read():
    handle = tell("bye").execution
    tell("moves"), say(handle, "stays")
    run_ready()

    assert [x["state"] for x in shown(handle)["messages"]] == ["answered", "moving", "never read"]


@task
def forwarding(ctx, other):
    winner = ctx.wait_for_any("race", said=Said, decided=Decided)
    ctx.reply("copy", winner.event.model_copy(), "lost")
    ctx.send("forward", other, winner.event)
    ctx.sleep("rest", "1s")
    try:
        ctx.send("late", other, winner.event)
    except ExecutionEnded:
        return


def test_the_history_tells_of_sends_and_of_a_race_that_a_message_won(durable, admin_client):
    other = conversation.start()
    handle = forwarding.start(other.id)
    durable.drain()
    say(handle, "bye")
    durable.advance("1s")

    history = section(admin_client.get(url_of(handle)), "history")
    assert "“said” won because its message came first" in history
    assert "To nobody" in history
    assert f"Said to {other.id}" in history
    assert f"Refused: execution {other.id} has succeeded" in history


def write():
    for text in ("a", MARKUP):
        current_step().write(text, stream=MARKUP)


@task
def writing(ctx):
    ctx.step("write", write)


def test_a_stream_shows_with_its_figures_and_its_latest_chunks(durable, admin_client):
    durable.crash_after("write")
    handle = writing.start()
    durable.drain()

    page = admin_client.get(url_of(handle))
    assert re.search(r"2 chunks, \d+ bytes, 2 retracted write 'a'", section(page, "streams"))
    assert "<script>alert" not in page.text
    (stream,) = shown(handle)["streams"]
    assert_fields(stream, "name chunks bytes retracted is_partial written_at last")
    assert (stream["name"], stream["chunks"], stream["retracted"]) == (MARKUP, 2, 2)
    lines = printed("show", handle.id)
    assert "    write: 'a'" in lines
    assert "\x1b" not in lines
