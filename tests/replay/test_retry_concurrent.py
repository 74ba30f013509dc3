"""`retry()` beside other transactions."""

import pytest

from durable_tasks import ExecutionNotFound, Retry, RetryRefused, Status, emit, task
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
def child(ctx):
    raise ValueError


@task
def parent(ctx):
    ctx.invoke("child", child)


def test_a_retry_and_the_pruner_never_deadlock(durable, connect):
    def prune():
        list(prune_executions("1d"))

    for meet in meetings(connect):
        handle = parent.start()
        durable.advance("2d")
        outcome = []

        def retry(handle=handle, outcome=outcome):
            try:
                handle.retry()
                outcome.append(handle.status())
            except (RetryRefused, ExecutionNotFound):
                outcome.append("pruned")

        meet(retry, prune)
        assert outcome in ([Status.PENDING], ["pruned"])
