import os
import sys
from functools import partial

import pytest

from durable_tasks import Event, Retry, Status, current_step, emit, get_execution, signals, task
from tests.support.notes import gate, note, notes, until_noted


class Go(Event):
    pass


@pytest.fixture
def listen():
    connected = []

    def connect(signal, receiver, **options):
        signal.connect(receiver, **options)
        connected.append((signal, receiver, options))

    yield connect
    for signal, receiver, options in connected:
        signal.disconnect(receiver, **options)


@task(retry=Retry(delay="1s"))
def journey(ctx):
    ctx.step("second-time", lambda: 1 // (current_step().attempt - 1))
    return ctx.wait_for_any("race", go=Go, timeout="1h").key


def travel(durable):
    handle = journey.start()
    durable.advance("1m", replay_each_step=True)
    emit(Go())
    durable.drain(replay_each_step=True)
    return handle


def test_each_thing_is_announced_once_however_often_the_body_replays(durable, listen):
    heard = []
    listen(signals.execution_started, lambda execution, **_: heard.append(execution.id))
    listen(signals.step_finished, lambda status, attempt, **_: heard.append((attempt, status)))
    listen(signals.race_settled, lambda key, winner, **_: heard.append((key, winner)))
    listen(signals.execution_finished, lambda status, error, **_: heard.append((status, error)))

    handle = travel(durable)

    assert heard == [
        handle.id,
        (1, "failed"),
        (2, "succeeded"),
        ("race", "go"),
        (Status.SUCCEEDED, None),
    ]


@pytest.mark.parametrize("name", signals.__all__[1:])
def test_a_failing_receiver_breaks_nothing(durable, listen, caplog, name):
    listen(getattr(signals, name), lambda **_: 1 / 0)

    assert travel(durable).result() == "go"
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("name", signals.__all__[1:])
@pytest.mark.parametrize(
    "receiver", [partial(lambda **_: 1 / 0), lambda **_: sys.exit()], ids=["nameless", "exiting"]
)
def test_nor_does_one_that_django_would_let_through(durable, listen, caplog, name, receiver):
    listen(getattr(signals, name), receiver)

    assert travel(durable).result() == "go"
    assert "Traceback" in caplog.text


def test_an_end_without_a_run_is_announced_to_that_task_s_receivers(db, listen):
    heard = []
    listen(
        signals.execution_finished, lambda status, **_: heard.append(status), sender=journey.name
    )
    listen(signals.execution_finished, lambda **_: heard.append("other"), sender="other")

    journey.start().cancel()

    assert heard == [Status.CANCELLED]


@task
def brief(ctx):
    pass


def note_status(execution, **_):
    note(get_execution(execution.id).status())


@task(deadline="1ms")
def unwanted(ctx):
    pass


def dawdle(**_):
    gate("receiver")


if __name__ in os.environ.get("TEST_IMPORTS", ""):
    signals.execution_finished.connect(note_status, sender=brief.name)
    signals.execution_finished.connect(dawdle, sender=unwanted.name)


def test_a_worker_announces_an_end_only_once_it_is_committed(start_worker):
    brief.start()
    start_worker()
    until_noted("succeeded")

    assert notes() == ["succeeded"]


@task
def awaiting(ctx):
    ctx.wait_for_event("go", Go.where().since(ctx.created_at))
    ctx.step("note", note, "dispatched")


def test_a_slow_receiver_of_a_cancellation_does_not_hold_up_dispatch(start_worker):
    unwanted.using(delay="1h").start()
    start_worker(LEASE="10m")
    until_noted("at receiver")

    awaiting.start()
    emit(Go())

    until_noted("dispatched")
