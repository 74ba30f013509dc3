"""A retry of a failed execution, while a sender's open transaction is taking its key."""

import pytest
from django.db import transaction

from durable_tasks import RetryRefused, Status
from durable_tasks.models import SetAside
from tests.messages.talk import tell
from tests.support.engine.by_hand import deliver_messages, run_ready
from tests.support.notes import note
from tests.support.waiting import count_blocked, until

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def failed():
    handle = tell("fail").execution
    tell("left unread")
    run_ready()
    assert handle.status() == Status.FAILED
    note("mended")
    return handle


@pytest.fixture
def sender(connect):
    (other := connect()).begin()
    return other


def test_the_key_keeps_one_live_execution_and_its_messages_their_order(failed, sender, connect):
    later = sender.call(tell, "bye")
    retrying = connect().submit(failed.retry)
    until(lambda: retrying.done() or count_blocked())
    sender.commit()

    with pytest.raises(RetryRefused, match="same dedupe_key"):
        retrying.result(20)
    deliver_messages()
    run_ready()
    assert later.execution.result(0) == ["left unread", "bye"]


def test_the_retry_goes_ahead_if_the_sender_rolls_back(failed, sender, connect):
    sender.call(tell, "bye")
    retrying = connect().submit(failed.retry)
    until(lambda: retrying.done() or count_blocked())
    sender.roll_back()

    retrying.result(20)
    assert tell("bye").execution == failed


def test_a_requested_retry_that_has_to_wait_holds_up_nobody(failed, sender, live):
    later = sender.call(tell, "bye")
    with transaction.atomic():
        failed.retry()
    live.start()
    until(SetAside.objects.exists)
    assert tell("a", key="another").result(20) == "A"
    sender.commit()

    assert later.result(20) == "BYE"
