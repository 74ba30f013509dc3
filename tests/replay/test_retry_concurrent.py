"""`retry()` beside other transactions."""

from datetime import timedelta

import pytest
from django.db.models import F

from durable_tasks import Retry, Status, emit, task
from durable_tasks.models import Execution
from tests.support.engine.by_hand import prune_executions
from tests.support.events import Replied
from tests.support.meetings import meetings

pytestmark = pytest.mark.django_db(transaction=True)


@task
def impatient(ctx, how):
    if how == "inline":
        return ctx.wait_for_event("reply", Replied, timeout="1m").text
    return ctx.subscribe("reply", Replied).wait("1m").text


@pytest.mark.parametrize("how", ["inline", "handle"])
def test_a_retry_gets_the_event_whose_transaction_was_open_all_through_the_wait(
    durable, connect, how
):
    view = connect()
    view.begin()
    view.call(emit, Replied(text="slow"))
    handle = impatient.start(how)
    durable.advance("2m")
    assert handle.status() == Status.FAILED
    view.commit()
    durable.drain()

    handle.retry()
    durable.drain()
    assert handle.result() == "slow"


@task(retry=Retry(attempts=1))
def child(ctx, rounds=2):
    if rounds:
        ctx.continue_as_new(rounds - 1)
    raise ValueError


@task
def parent(ctx, key, rounds=2):
    if rounds:
        ctx.continue_as_new(key, rounds - 1)
    ctx.invoke("child", child.using(dedupe_key=key))


def test_a_retry_and_the_pruning_of_continuations_never_deadlock(durable, connect):
    """The child is the older, so the retry locks the two in the opposite of their ids' order."""
    for key, meet in enumerate(meetings(connect)):
        child.using(dedupe_key=str(key)).start()
        handle = parent.start(str(key))
        durable.advance("2d")
        Execution.objects.update(finished_at=F("finished_at") + timedelta(days=1000))

        meet(handle.retry, lambda: list(prune_executions("1d")))
        assert handle.status() == Status.PENDING
