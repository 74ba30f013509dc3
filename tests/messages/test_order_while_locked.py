"""The order of messages whose sender finds their execution locked."""

import pytest
from django.db import connection, transaction

from durable_tasks.models import Execution, Message, Ticket
from durable_tasks.storage.messages import places
from tests.messages.talk import conversation, say, tell
from tests.support.engine.by_hand import deliver_messages, run_ready
from tests.support.locks import locked
from tests.support.sql import query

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


def send_while_a_worker_lines_it_up(handle, worker, text):
    """The worker comes between the sender's commit and its next statement."""

    def come_between():
        worker.begin()
        worker.call(Execution.objects.select_for_update(no_key=True).get, id=handle.id)
        worker.call(places.line_up, [handle.id])

    with transaction.atomic():
        transaction.on_commit(come_between)
        say(handle, text)


@pytest.mark.parametrize("ending", ["commit", "roll_back"])
@pytest.mark.parametrize("is_over_first", [True, False])
def test_a_message_keeps_its_place_however_the_worker_that_held_it_ends(
    connect, ending, is_over_first
):
    handle, later, worker = conversation.start(), connect(), connect()
    # So that the ids are in the other order.
    later.begin()
    later.call(say, handle, "bye")
    send_while_a_worker_lines_it_up(handle, worker, "first")
    for end in [getattr(worker, ending), later.commit][:: 1 if is_over_first else -1]:
        end()
    deliver_messages()
    run_ready()

    assert handle.result(0) == ["first", "bye"]


def test_a_transaction_keeps_its_order_if_its_sender_is_cut_off_after_the_commit(connect):
    handle, holder = conversation.start(), connect()
    cut_off = "SELECT pg_terminate_backend(%s, 5000)", connection.connection.info.backend_pid
    with locked(holder, handle):
        with transaction.atomic():
            transaction.on_commit(lambda: connect().call(query, *cut_off))
            say(handle, "first", "bye")
        # Django has connected again, in time for the second message.
        assert Ticket.objects.exists()
    deliver_messages()
    run_ready()

    assert handle.result(0) == ["first", "bye"]


def test_a_ticket_is_kept_only_until_its_message_has_its_place(connect):
    handle, holder = conversation.start(), connect()
    with locked(holder, handle):
        say(handle, "first")
        places.drop_spent_tickets()
        assert Ticket.objects.count() == 1

    deliver_messages()

    assert Ticket.objects.count() == 0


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
