"""`MAX_STEPS` and `MAX_VALUE_BYTES`."""

from unittest.mock import Mock

import pytest

from durable_tasks import Event, ExecutionFailed, SerializationError, emit, task
from durable_tasks.models import EmittedEvent, Execution
from tests.support.notes import note, notes

TOO_BIG = "é" * 501


class Uploaded(Event):
    text: str


@pytest.fixture(autouse=True)
def low_limits(settings):
    settings.DURABLE_TASKS = {"MAX_STEPS": 4, "MAX_VALUE_BYTES": 1000}


@task
def looper(ctx, rounds):
    for number in range(rounds):
        ctx.step("work", note, str(number))
        ctx.sleep("nap", "1h")


def test_a_history_may_reach_max_steps_however_often_it_is_replayed(durable):
    handle = looper.start(2)
    durable.advance("1d", replay_each_step=True)

    assert handle.result() is None


def test_the_call_past_max_steps_fails_at_once_and_can_be_retried_with_a_higher_limit(
    durable, settings
):
    handle = looper.start(3)
    durable.advance("2h1m")

    with pytest.raises(ExecutionFailed, match=r"'work'.*MAX_STEPS=4.*continue_as_new"):
        handle.result()
    assert notes() == ["0", "1"]

    settings.DURABLE_TASKS = {}
    handle.retry()
    durable.advance("2h")
    assert (handle.result(), notes()) == (None, ["0", "1", "2"])


@pytest.mark.parametrize(
    "call", [lambda: looper.start(TOO_BIG), lambda: emit(Uploaded(text=TOO_BIG))]
)
def test_arguments_and_events_over_the_limit_are_refused_at_the_call(db, call):
    with pytest.raises(SerializationError, match=r"over the limit of 1,000.*MAX_VALUE_BYTES"):
        call()

    assert not Execution.objects.exists()
    assert not EmittedEvent.objects.exists()


@pytest.mark.parametrize(
    "body",
    [
        lambda ctx, produce: produce(),
        lambda ctx, produce: ctx.step("load", produce),
        lambda ctx, produce: ctx.emit("upload", Uploaded(text=produce())),
    ],
    ids=["task", "step", "event"],
)
def test_a_value_over_the_limit_is_one_clear_failure_with_no_retries(durable, body):
    produce = Mock(return_value=TOO_BIG)

    @task
    def producer(ctx):
        return body(ctx, produce)

    handle = producer.start()
    durable.advance("1d")

    with pytest.raises(ExecutionFailed, match=r"SerializationError.*MAX_VALUE_BYTES"):
        handle.result()
    assert produce.call_count == 1


def test_a_step_s_arguments_are_not_stored_and_so_have_no_limit(durable):
    @task
    def measurer(ctx):
        return ctx.step("measure", len, TOO_BIG)

    handle = measurer.start()
    durable.drain()

    assert handle.result() == len(TOO_BIG)
