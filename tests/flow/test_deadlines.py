import pytest

from durable_tasks import Cancelled, ExecutionCancelled, Status, task
from tests.flow.helpers import executions
from tests.support.engine.by_hand import claim, pass_time
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db


@task(deadline="1h")
def order(ctx, takes):
    ctx.step("begin", note, "begun")
    try:
        ctx.sleep("work", takes)
    except Cancelled:
        ctx.sleep("cool off", "10m")
        ctx.step("undo", note, "undone")
        raise


def test_a_deadline_cancels_once_and_lets_the_body_clean_up(durable):
    handle = order.start("1d")
    durable.advance("59m")
    assert executions().get().cancellation is None
    durable.advance("12m")

    with pytest.raises(ExecutionCancelled, match="deadline"):
        handle.result()
    assert notes() == ["begun", "undone"]


def test_one_that_ended_in_time_is_left_alone(durable):
    handle = order.start("1m")
    durable.advance("2h")
    assert handle.status() == Status.SUCCEEDED


def test_one_that_expired_in_the_queue_never_runs(durable):
    handle = order.start("1m")
    pass_time("2h")
    assert claim() == []
    durable.drain()
    assert (handle.status(), notes()) == (Status.CANCELLED, [])


def test_a_delay_counts_towards_the_deadline(durable):
    handle = order.using(delay="2h").start("1m")
    durable.advance("61m")
    assert (handle.status(), notes()) == (Status.CANCELLED, [])


def test_continuing_as_new_does_not_renew_the_deadline(durable):
    @task(deadline="1h")
    def loop(ctx):
        ctx.sleep("rest", "25m")
        ctx.continue_as_new()

    handle = loop.start()
    durable.advance("61m")
    assert handle.status() == Status.CANCELLED
