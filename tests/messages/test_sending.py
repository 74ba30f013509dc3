"""What a sender can count on."""

import pickle
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from durable_tasks import (
    ExecutionEnded,
    ExecutionFailed,
    ExecutionNotFound,
    NotAnswered,
    Status,
    TooManyMessages,
    UsageError,
    emit,
    get_execution,
    task,
)
from durable_tasks.models import Message
from tests.messages.talk import Said, conversation, say, unread
from tests.support.engine.by_hand import pass_time, prune_executions
from tests.support.notes import note

pytestmark = pytest.mark.django_db


def test_a_receipt_gives_the_reply_to_its_own_message(settle):
    handle = conversation.start()
    first, second, same = say(handle, "a", "b", "a")
    settle()

    assert [receipt.result() for receipt in (first, second, same)] == ["A", "B", "A"]
    assert first != same
    assert first.execution == handle
    assert handle.status() == Status.WAITING


def test_the_async_calls_do_the_same(durable):
    handle = conversation.start()

    async def talk():
        receipt = await handle.asend(Said(text="a"))
        await durable.adrain()
        return await receipt.aresult(), receipt.execution

    assert async_to_sync(talk)() == ("A", handle)


def test_a_message_is_part_of_its_sender_s_transaction(durable):
    handle = conversation.start()
    with transaction.atomic():
        (receipt,) = say(handle, "undone")
        transaction.set_rollback(True)
    say(handle, "bye")
    durable.drain()

    assert handle.result() == ["bye"]
    with pytest.raises(ExecutionNotFound, match="rolled back"):
        receipt.result()


def test_a_repeated_dedupe_key_gives_the_first_receipt_even_after_the_end(durable):
    handle, other = conversation.start(), conversation.start()
    first = handle.send(Said(text="bye"), dedupe_key="click")
    assert handle.send(Said(text="other"), dedupe_key="click") == first
    elsewhere = other.send(Said(text="b"), dedupe_key="click")
    durable.drain()

    assert handle.result() == ["bye"]
    assert handle.send(Said(), dedupe_key="click").result() == "BYE"
    assert elsewhere.result() == "B"


@pytest.mark.parametrize("status", ["succeeded", "cancelled"])
def test_sending_to_an_execution_that_has_ended_raises(durable, status):
    handle = conversation.start()
    say(handle, "bye") if status == "succeeded" else handle.cancel()
    durable.drain()

    with pytest.raises(ExecutionEnded, match=f"{handle.id} .*{status}") as caught:
        say(handle, "late")
    assert unread(handle) == 0
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_failed_execution_keeps_messages_for_its_retry(durable):
    handle = conversation.start()
    failing, before = say(handle, "fail", "before")
    durable.drain()
    (after,) = say(handle, "after")
    durable.drain()
    assert handle.status() == Status.FAILED
    note("mended")
    handle.retry()
    durable.drain()

    assert [each.result() for each in (failing, before, after)] == ["FAIL", "BEFORE", "AFTER"]


@task
def silent(ctx):
    ctx.wait_for_event("next", Said)


def test_a_message_without_a_reply_is_not_answered_once_its_execution_succeeds(settle):
    read, left = say(silent.start(), "a", "b")
    settle()

    with pytest.raises(NotAnswered, match="succeeded without replying") as first:
        read.result()
    with pytest.raises(NotAnswered, match="succeeded without reading") as second:
        left.result()
    assert (first.value.was_read, second.value.was_read) == (True, False)


def test_a_cancel_leaves_replies_and_answers_nothing_more(durable):
    handle = conversation.start()
    (answered,) = say(handle, "a")
    durable.drain()
    (left,) = say(handle, "b")
    handle.cancel(force=True)

    assert answered.result() == "A"
    with pytest.raises(NotAnswered, match="was cancelled"):
        left.result()


@pytest.mark.django_db(transaction=True)
def test_a_receipt_times_out_and_refuses_to_wait_inside_its_own_transaction():
    handle = conversation.start()
    with transaction.atomic():
        (receipt,) = say(handle, "a")
        with pytest.raises(UsageError, match="sent in this transaction"):
            receipt.result()

    with pytest.raises(TimeoutError, match="not been answered within"):
        receipt.result(0.01)


@task
def replying(ctx):
    one, two = ctx.wait_for_event("next", Said), ctx.wait_for_event("next", Said)
    ctx.reply("answer", two, {"for": ("two",)})
    ctx.reply("answer", one, None)
    ctx.reply("answer", one, "again")


def test_equal_messages_get_their_own_replies_and_the_first_reply_stands(settle):
    one, two = say(replying.start(), "same", "same")
    settle()

    assert (one.result(), two.result()) == (None, {"for": ("two",)})


def test_a_reply_to_a_broadcast_event_does_nothing(settle):
    handle = conversation.start()
    settle()
    emit(Said(text="bye"))
    settle()

    assert handle.result() == ["bye"]
    assert not Message.objects.exists()


@task
def replying_to_a_winner(ctx):
    ctx.reply("answer", ctx.wait_for_any("next", said=Said), "lost")


def test_a_reply_to_what_no_wait_returned_names_the_fix(durable):
    handle = replying_to_a_winner.start()
    say(handle, "a")
    durable.drain()

    with pytest.raises(ExecutionFailed, match="Pass the event that the wait returned"):
        handle.result()


@task
def teller(ctx, other_id):
    child = ctx.start("child", conversation)
    for text in ("a", "bye"):
        ctx.send("tell", child, Said(text=text))
        ctx.send("tell", other_id, Said(text=text))
    heard = child.result()
    try:
        ctx.send("late", child, Said())
    except ExecutionEnded as ended:
        return heard, ended.status


@task
async def async_teller(ctx, other_id):
    child = await ctx.start("child", conversation)
    for text in ("a", "bye"):
        await ctx.send("tell", child, Said(text=text))
        await ctx.send("tell", other_id, Said(text=text))
    heard = await child.result()
    try:
        await ctx.send("late", child, Said())
    except ExecutionEnded as ended:
        return heard, ended.status


@pytest.mark.parametrize("body", [teller, async_teller])
def test_a_body_sends_exactly_once_to_a_handle_or_an_id(settle, body):
    other = conversation.start()
    handle = body.start(str(other.id))
    settle()

    assert handle.result() == (["a", "bye"], "succeeded")
    assert other.result() == ["a", "bye"]
    assert Message.objects.count() == 4


@task
def flooder(ctx, target):
    for sent in range(5):
        try:
            ctx.send("tell", target, Said())
        except (TooManyMessages, ExecutionEnded) as refusal:
            ctx.sleep("replay", "1s")
            return sent, type(refusal).__name__
    return None


def test_a_refusal_in_a_body_is_raised_again_on_replay(durable, shrink):
    shrink("unread messages", 2)
    target = conversation.using(delay="0.5s").start()
    full, missing = flooder.start(target.id), flooder.start(uuid4())
    durable.advance("1s")

    assert full.result() == (2, "TooManyMessages")
    assert missing.result() == (0, "ExecutionEnded")


@task
def insistent(ctx, target):
    ctx.send("tell", target, Said(text="bye"))


def test_a_retry_sends_what_was_refused(durable, shrink):
    shrink("unread messages", 1)
    target = conversation.using(delay="1s").start()
    say(target, "a")
    handle = insistent.start(target.id)
    durable.advance("1m")
    assert handle.status() == Status.FAILED
    handle.retry()
    durable.drain()

    assert target.result() == ["a", "bye"]


def test_a_send_past_the_limit_is_refused_until_some_are_read(durable, shrink):
    shrink("unread messages", 2)
    handle = conversation.start()
    say(handle, "a", "b")
    with pytest.raises(TooManyMessages, match="past 2 messages"):
        say(handle, "c")
    durable.drain()
    say(handle, "bye")
    durable.drain()

    assert handle.result() == ["a", "b", "bye"]


def test_unread_messages_are_limited_in_bytes(settings):
    settings.DURABLE_TASKS = {"MAX_VALUE_BYTES": 100_000}
    handle = conversation.start()
    say(handle, *["a" * 90_000] * 4)

    with pytest.raises(TooManyMessages, match="past 400,000 bytes"):
        say(handle, "b" * 60_000)


@task
def direct(ctx, id_):
    say(get_execution(id_), "a")


def test_what_is_no_event_or_is_sent_outside_a_record_is_refused(durable):
    target = conversation.start()
    handle = direct.start(target.id)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"Use ctx\.send"):
        handle.result()
    with pytest.raises(UsageError, match="Event"):
        target.send({"text": "a"})
    assert not Message.objects.exists()


def test_messages_are_pruned_with_their_execution(durable):
    ended, waiting = conversation.start(), conversation.start(idle="30d")
    say(ended, "bye", "unread"), say(waiting, "a")
    durable.drain()
    pass_time("2d")
    list(prune_executions("1d"))

    assert [message.execution_id for message in Message.objects.all()] == [waiting.id]
