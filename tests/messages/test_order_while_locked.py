"""The order of messages whose sender finds their execution locked."""

from concurrent.futures import wait

import pytest

from durable_tasks.models import Execution, Message
from durable_tasks.storage.dispatch.messages import deliver_if_free
from durable_tasks.storage.messages import handing_on
from durable_tasks.storage.postgres import db
from tests.messages.talk import conversation, say, tell
from tests.support.engine.by_hand import deliver_messages, run_ready

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("in_one_transaction", [True, False])
def test_a_message_that_moves_stays_ahead_of_one_that_was_sent_later(connect, in_one_transaction):
    ending, sender, holder = tell("bye").execution, connect(), connect()
    sender.begin()
    sender.call(tell, "first")
    run_ready()
    holder.begin()
    holder.call(Execution.objects.select_for_update(no_key=True).get, id=ending.id)
    if not in_one_transaction:
        sender.commit()
        sender.begin()
    successor = sender.call(lambda: tell("bye").execution)
    sender.commit()
    holder.commit()
    deliver_messages()
    run_ready()

    assert successor.result(0) == ["first", "bye"]


def deliver_as_a_sender(execution_id):
    with db.transaction():
        deliver_if_free([execution_id])


@pytest.mark.parametrize("deliver", [lambda _: deliver_messages(), deliver_as_a_sender])
def test_a_transactions_messages_keep_their_order_when_two_line_them_up(connect, deliver):
    handle, sender = conversation.start(), connect()
    say(handle, "first", "bye")
    Message.objects.update(position=None, pending=True)
    # The sender has locked its first message, and has yet to draw that one's number.
    sender.begin()
    first = sender.call(Message.objects.select_for_update().earliest, "id")
    delivering = connect().submit(deliver, handle.id)
    wait([delivering], timeout=0.1)
    sender.call(handing_on.line_up_one, first.id)
    sender.commit()
    delivering.result(20)
    run_ready()

    assert handle.result(0) == ["first", "bye"]


def test_a_transaction_that_spans_an_end_keeps_its_order_if_the_successor_is_lined_up_first(
    connect,
):
    ending, sender = tell("bye").execution, connect()
    sender.begin()
    sender.call(tell, "first")
    run_ready()
    successor = sender.call(lambda: tell("bye").execution)
    sender.commit()
    # As if another had come to the successor between the commit and the sender's next statement.
    Message.objects.filter(execution_id=ending.id, read_at=None).update(position=None, pending=True)
    deliver_messages()
    run_ready()

    assert successor.result(0) == ["first", "bye"]
