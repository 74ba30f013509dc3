"""One task for each conversation, which ends when idle and loses nothing."""

import pytest
from asgiref.sync import async_to_sync

from durable_tasks import (
    Event,
    NotAnswered,
    PermanentError,
    Status,
    TooManyMessages,
    UsageError,
    task,
)
from durable_tasks.exceptions import InvalidValue
from durable_tasks.models import Execution, Message
from tests.messages.talk import Said, conversation, say, tell
from tests.support.engine.by_hand import pass_time, prune_executions, run_ready
from tests.support.notes import note

pytestmark = pytest.mark.django_db


def test_the_first_message_starts_an_execution_and_the_next_ones_find_it(settle):
    first, second = tell("a", "1:"), tell("b", "2:")
    elsewhere = tell("c", "3:", key="another")
    settle()

    assert [each.result() for each in (first, second, elsewhere)] == ["1:A", "1:B", "3:C"]
    assert first.execution == second.execution != elsewhere.execution
    assert (first.execution.created, second.execution.created) == (True, False)


def test_a_message_after_the_end_starts_the_next_execution(durable):
    first = tell("a")
    durable.advance("2h")
    keyed = conversation.using(dedupe_key="k", dedupe_while="live")
    second = async_to_sync(keyed.asend)(Said(text="b"), name="2:")
    durable.drain()

    assert first.execution.result() == ["a"]
    assert second.result() == "2:B"


def test_unread_messages_move_in_order_to_a_successor_with_their_own_arguments(settle):
    ending = tell("bye", "1:")
    moved = [tell(text, "2:", tags={"n": 2}, priority=3) for text in ("a", "b", "bye", "c")]
    (direct,) = say(ending.execution, "only for the first")
    settle()

    assert [each.result() for each in moved] == ["2:A", "2:B", "2:BYE", "2:C"]
    assert moved[0].execution.result() == ["a", "b", "bye"]
    successor = Execution.objects.get(id=moved[0].execution.id)
    assert (successor.tags, successor.priority) == ({"n": 2}, 3)
    assert Execution.objects.count() == 3
    with pytest.raises(NotAnswered):
        direct.result()


@task
def deaf(ctx):
    pass


def test_an_execution_that_was_started_for_messages_and_read_none_has_no_successor(settle):
    receipts = [tell("a", to=deaf), tell("b", to=deaf)]
    settle()

    for receipt in receipts:
        with pytest.raises(NotAnswered, match="without reading"):
            receipt.result()
    assert Execution.objects.count() <= 2


def test_a_message_that_no_filter_wants_is_given_up_after_one_successor(durable):
    @task
    def choosy(ctx):
        ctx.wait_for_any("next", said=Said.where(text="wanted"), timeout="1h")

    tell("wanted", to=choosy)
    unwanted = tell("other", to=choosy)
    durable.advance("1d")

    with pytest.raises(NotAnswered):
        unwanted.result()
    assert Execution.objects.count() == 2


def test_a_failed_execution_keeps_them_for_its_retry(durable):
    failing, left = tell("fail"), tell("a")
    durable.drain()
    assert left.execution.status() == Status.FAILED
    note("mended")
    failing.execution.retry()
    durable.drain()

    assert left.result() == "A"
    assert Execution.objects.count() == 1


@pytest.mark.parametrize("taken_by", ["send", "start"])
def test_they_move_from_a_failed_execution_to_one_that_takes_its_key(settle, taken_by):
    tell("fail")
    left = tell("a")
    settle()
    if taken_by == "send":
        successor = tell("bye").execution
    else:
        successor = conversation.using(dedupe_key="k", dedupe_while="live").start()
        say(successor, "bye")
    settle()

    assert successor.result() == ["a", "bye"]
    assert (left.result(), left.execution) == ("A", successor)


def test_those_of_a_cancelled_execution_are_not_answered(settle):
    left = tell("a")
    left.execution.cancel()
    successor = tell("bye").execution
    settle()

    assert successor.result() == ["bye"]
    with pytest.raises(NotAnswered, match="was cancelled"):
        left.result()


def test_a_message_key_holds_across_executions_and_starts_nothing(durable):
    first = tell("bye", message_key="click")
    assert tell("again", message_key="click") == first
    durable.drain()
    late = tell("again", message_key="click")

    assert (late, late.result()) == (first, "BYE")
    assert Execution.objects.count() == Message.objects.count() == 1
    assert tell("a", key="another", message_key="click") != first


def test_a_moved_message_outlives_the_pruning_of_its_first_execution(durable):
    tell("bye")
    moved = tell("a", "", "30d")
    durable.drain()
    pass_time("2d")
    list(prune_executions("1d"))

    assert Execution.objects.count() == 1
    assert moved.result() == "A"


def test_mistakes_name_the_fix_and_store_nothing():
    for options in ({}, {"dedupe_key": "k"}):
        with pytest.raises(UsageError, match="dedupe_while='live'"):
            conversation.using(**options).send(Said())
    with pytest.raises(InvalidValue, match=r"goes with send\(\)"):
        conversation.using(message_key="click").start()
    with pytest.raises(TypeError):
        tell("a", 1, 2, 3)

    assert not Execution.objects.exists()
    assert not Message.objects.exists()


class Quote(Event):
    pass


def test_a_message_from_a_child_does_not_keep_an_unwanted_one_starting_executions(durable):
    @task
    def quote(ctx, asker):
        ctx.send("quote", asker, Quote())

    @task
    def order(ctx):
        ctx.start("ask", quote, ctx.execution_id)
        ctx.wait_for_event("quoted", Quote)

    unwanted = tell("nobody waits for this", to=order)
    durable.drain()

    assert Execution.objects.filter(task_name=order.name).count() == 1
    with pytest.raises(NotAnswered):
        unwanted.result()


@task
def broken(ctx):
    raise PermanentError("a bad deploy")


def test_the_limit_holds_for_a_key_whose_executions_keep_failing(durable, shrink):
    shrink("unread messages", 3)
    for _ in range(3):
        last = tell("a", to=broken)
        durable.drain()

    with pytest.raises(TooManyMessages, match=f"{last.execution.id} .*retry"):
        tell("a", to=broken)
    assert Execution.objects.count() == 3


def test_what_a_cancelled_execution_left_does_not_count_against_its_key(shrink):
    shrink("unread messages", 1)
    cancelled = tell("a").execution
    cancelled.cancel()

    assert tell("b").execution != cancelled


@pytest.mark.parametrize("end", ["bye", "fail"])
def test_a_large_backlog_is_left_to_the_follow_up_and_keeps_its_order(durable, shrink, end):
    shrink("messages fetched", 1)
    for text in (end, "a", "b", "c"):
        tell(text)
    run_ready()
    successor = tell("bye").execution
    run_ready()
    assert successor.status() == Status.WAITING
    durable.drain()

    assert successor.result() == ["a", "b", "c", "bye"]
