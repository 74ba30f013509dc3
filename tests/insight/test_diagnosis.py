from datetime import timedelta

import pytest
from django.db.models import F

from durable_tasks import Event, Retry, emit, task
from durable_tasks.models import EmittedEvent, Execution, Worker
from tests.admin.pages import link, url_of
from tests.support.cli import shown
from tests.support.engine.by_hand import register_worker

pytestmark = pytest.mark.django_db
HOUR = timedelta(hours=1)
SLOWLY = Retry(delay="2h", max_delay="2h", jitter=0)


class Rang(Event):
    pass


@task
def listening(ctx):
    ctx.wait_for_event("bell", Rang)


@task
def sleeping(ctx):
    ctx.sleep("rest", "2h")


@task(retry=SLOWLY)
def failing_step(ctx):
    ctx.step("parse", int, "x")


@task(retry=SLOWLY)
def failing_body(ctx):
    int("x")


def sentence():
    return shown(Execution.objects.get())["diagnosis"]


def problem():
    return shown(Execution.objects.get())["problem"]


def test_due_execution_names_what_is_missing():
    listening.using(queue="mail").start()
    assert problem().startswith("No worker is alive.")

    register_worker(listening, queues=["other"])
    assert problem().endswith("run_durable_worker --queue mail")

    register_worker(sleeping)
    assert "knows this task" in problem()

    register_worker(listening)
    assert problem() is None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (sleeping, "Asleep at “rest”. It wakes in 2h."),
        (sleeping.using(delay="2h"), "Delayed. Its start is due in 2h."),
        (failing_step, "The step “parse” failed. Attempt 2 is due in 2h."),
        (failing_body, "The body failed. Attempt 2 is due in 2h."),
    ],
)
def test_pause_is_a_problem_only_once_it_is_overdue(durable, admin_client, body, expected):
    handle = body.start()
    durable.drain()
    Worker.objects.all().delete()
    assert (sentence(), problem()) == (expected, None)
    assert link(admin_client.get(url_of(handle)), "Run now")

    Execution.objects.update(wake_at=F("wake_at") - 3 * HOUR)

    assert sentence().endswith(" ago.")
    assert problem().startswith("No worker is alive.")


def test_wait_tells_of_events_that_are_not_being_dispatched(durable):
    listening.start()
    durable.drain()
    Worker.objects.all().delete()
    assert problem() is None

    emit(Rang())
    assert problem().startswith("Events wait for dispatch, and no worker is alive.")

    register_worker(listening)
    EmittedEvent.objects.update(emitted_at=F("emitted_at") - 2 * HOUR)
    assert problem().startswith("Dispatch is 2h behind")


def test_running_execution_tells_of_its_workers_silence():
    listening.start()
    Execution.objects.update(status="running", worker_id=register_worker(listening), claim=1)
    assert (sentence()[:10], problem()) == ("Running on", None)

    Worker.objects.update(heartbeat_at=F("heartbeat_at") - 2 * HOUR)

    assert problem().startswith("That worker has been silent for 2h, and no other is alive")
