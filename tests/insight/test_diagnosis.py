from datetime import timedelta

import pytest
from django.db.models import F

from durable_tasks import Event, Retry, emit, task
from durable_tasks.insight import reading
from durable_tasks.insight.execution import diagnosis
from durable_tasks.models import EmittedEvent, Execution, Worker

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


def diagnose():
    return diagnosis.read(Execution.objects.get(), reading.now())


def test_due_execution_names_what_is_missing(register_worker):
    listening.using(queue="mail").start()
    assert diagnose().problem.startswith("No worker is alive.")

    register_worker(listening, queues=["other"])
    assert diagnose().problem.endswith("run_durable_worker --queue mail")

    register_worker(sleeping)
    assert "knows this task" in diagnose().problem

    register_worker(listening)
    assert diagnose().problem == ""


@pytest.mark.parametrize(
    ("body", "sentence"),
    [
        (sleeping, "Asleep at “rest”. It wakes in 2h."),
        (sleeping.using(delay="2h"), "Delayed. Its start is due in 2h."),
        (failing_step, "The step “parse” failed. Attempt 2 is due in 2h."),
        (failing_body, "The body failed. Attempt 2 is due in 2h."),
    ],
)
def test_pause_is_a_problem_only_once_it_is_overdue(durable, body, sentence):
    body.start()
    durable.drain()
    Worker.objects.all().delete()
    found = diagnose()
    assert (found.sentence, found.problem, found.is_paused) == (sentence, "", True)

    Execution.objects.update(wake_at=F("wake_at") - 3 * HOUR)

    assert diagnose().sentence.endswith(" ago.")
    assert diagnose().problem.startswith("No worker is alive.")


def test_wait_tells_of_events_that_are_not_being_dispatched(durable, register_worker):
    listening.start()
    durable.drain()
    Worker.objects.all().delete()
    assert diagnose().problem == ""

    emit(Rang())
    assert diagnose().problem.startswith("Events wait for dispatch, and no worker is alive.")

    register_worker(listening)
    EmittedEvent.objects.update(emitted_at=F("emitted_at") - 2 * HOUR)
    assert diagnose().problem.startswith("Dispatch is 2h behind")


def test_running_execution_tells_of_its_workers_silence(register_worker):
    listening.start()
    Execution.objects.update(status="running", worker_id=register_worker(listening), claim=1)
    assert (diagnose().sentence[:10], diagnose().problem) == ("Running on", "")

    Worker.objects.update(heartbeat_at=F("heartbeat_at") - 2 * HOUR)

    assert diagnose().problem.startswith(
        "That worker has been silent for 2h, and no other is alive"
    )
