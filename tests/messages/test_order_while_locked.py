"""A sender cannot give its message a place in line while another holds the execution's lock."""

import pytest

from durable_tasks.models import Execution
from tests.messages.talk import tell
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
