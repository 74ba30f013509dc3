"""Senders, runs and ends on connections of their own."""

import threading
from itertools import count

import pytest

from durable_tasks import NotAnswered, Status, task
from durable_tasks.models import Execution
from tests.messages.talk import Said, conversation, say, tell, unread
from tests.support.engine.by_hand import (
    claim_ready,
    deliver_messages,
    die_after_commits,
    fire_timers,
    pass_time,
    prune_executions,
    run,
    run_ready,
)
from tests.support.meetings import meetings

pytestmark = pytest.mark.django_db(transaction=True)


def finish():
    deliver_messages()
    while run_ready():
        deliver_messages()


def test_messages_are_returned_in_the_order_of_their_commits(connect):
    handle, slow = conversation.start(), connect()
    slow.begin()
    slow.call(say, handle, "sent first", "bye")
    say(handle, "committed first")
    slow.commit()
    finish()

    assert handle.result() == ["committed first", "sent first", "bye"]


def test_a_message_that_is_sent_during_the_last_step_is_read_by_a_new_execution(live):
    gate = live.gate()

    @task
    def closing(ctx):
        said = ctx.wait_for_event("next", Said)
        ctx.reply("answer", said, said.text)
        ctx.step("archive", gate)

    live.start()
    first = tell("a", to=closing)
    gate.until_reached()
    second = tell("b", to=closing)
    assert second.execution == first.execution
    gate.open()

    assert second.result(20) == "b"
    assert second.execution != first.execution


def test_nobody_waits_for_a_sender_that_commits_after_the_end(live, connect):
    live.start()
    first, slow = tell("a"), connect()
    first.result(20)
    slow.begin()
    moving = slow.call(tell, "late")
    (direct,) = slow.call(say, first.execution, "late")
    tell("bye")
    assert first.execution.result(20) == ["a", "bye"]
    slow.commit()

    assert moving.result(20) == "LATE"
    with pytest.raises(NotAnswered):
        direct.result(20)


def test_a_sender_that_commits_after_the_pruning_loses_nothing(connect):
    handle, slow = tell("bye").execution, connect()
    slow.begin()
    moving = slow.call(tell, "late")
    (direct,) = slow.call(say, handle, "late")
    finish()
    pass_time("2d")
    list(prune_executions("1d"))
    assert not Execution.objects.exists()
    slow.commit()
    with pytest.raises(NotAnswered):
        direct.result(0)
    finish()

    assert moving.result(0) == "LATE"


def test_an_uncommitted_start_with_the_key_holds_up_no_other_conversation(live, connect):
    tell("bye", key="held")
    waiting = tell("a", key="held")
    run_ready()
    slow = connect()
    slow.begin()
    later = slow.call(tell, "bye", key="held")
    live.start()
    tell("bye", key="free")
    assert tell("b", key="free").result(20) == "B"
    slow.commit()

    assert later.execution.result(20) == ["a", "bye"]
    assert waiting.result(0) == "A"


@pytest.mark.parametrize("message_key", [None, "click"])
def test_twenty_requests_at_once_start_one_execution(connect, message_key):
    together = threading.Barrier(20)

    def request(number):
        together.wait(30)
        return tell(str(number), message_key=message_key)

    requests = [connect().submit(request, number) for number in range(20)]
    receipts = {each.result(60) for each in requests}

    assert Execution.objects.count() == 1
    assert len(receipts) == unread(Execution.objects.get()) == (1 if message_key else 20)


@pytest.mark.parametrize("first", ["run", "send"])
def test_no_wake_up_is_lost_wherever_a_send_meets_a_registration(connect, first):
    for meet in meetings(connect):
        handle = conversation.start()
        (claim,) = claim_ready()
        acts = [lambda c=claim: run(c), lambda h=handle: say(h, "bye")]
        meet(*(acts if first == "run" else reversed(acts)))
        finish()

        assert handle.status() == Status.SUCCEEDED


@pytest.mark.parametrize("first", ["run", "send"])
def test_a_message_is_read_once_wherever_it_meets_the_end(connect, first):
    for number, meet in zip(count(), meetings(connect)):
        key, sent = str(number), []
        tell("bye", key=key)
        (claim,) = claim_ready()
        acts = [lambda c=claim: run(c), lambda k=key, s=sent: s.append(tell("bye", key=k))]
        meet(*(acts if first == "run" else reversed(acts)))
        finish()

        assert sent[0].result(0) == "BYE"
        assert Execution.objects.filter(dedupe_key=key).count() == 2


def test_older_messages_come_first_wherever_handing_on_meets_a_new_holder(connect):
    for number, meet in zip(count(), meetings(connect)):
        key = str(number)
        tell("bye", key=key)
        older = tell("older", key=key)
        run_ready()
        meet(deliver_messages, lambda k=key: (tell("bye", key=k), run_ready()))
        pass_time("1s")
        fire_timers()
        finish()

        assert older.execution.result(0) == ["older", "bye"]


def test_one_sender_s_messages_keep_their_order_wherever_they_meet_the_end(connect):
    for number, meet in zip(count(), meetings(connect)):
        key = str(number)
        tell("bye", key=key)
        (claim,) = claim_ready()
        meet(lambda c=claim: run(c), lambda k=key: tell("first", key=k))
        tell("second", key=key)
        last = tell("bye", key=key)
        finish()

        assert last.execution.result(0) == ["first", "second", "bye"]


def test_one_transaction_s_messages_keep_their_order_across_the_end(connect, monkeypatch):
    """Its sender dies right after the commit, so a worker gives them their places."""
    tell("bye")
    die_after_commits(monkeypatch)
    sender = connect()
    sender.begin()
    sender.call(tell, "first")
    run_ready()
    second = sender.call(tell, "second")
    sender.call(tell, "bye")
    sender.commit()
    finish()

    assert second.execution.result(0) == ["first", "second", "bye"]


def test_a_late_sender_loses_nothing_wherever_its_commit_meets_the_pruning(connect):
    slow = connect()
    for number, meet in zip(count(), meetings(connect)):
        tell("bye", key=str(number))
        slow.begin()
        late = slow.call(tell, "bye", key=str(number))
        finish()
        pass_time("2d")
        meet(lambda: list(prune_executions("1d")), slow.commit)
        finish()

        assert late.result(0) == "BYE"
