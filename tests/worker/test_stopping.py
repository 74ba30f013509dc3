"""A worker that is asked to stop, and one that is not asked."""

import signal

import pytest

from durable_tasks import Retry, Status, current_step, task
from durable_tasks.models import Worker
from tests.app.models import Note
from tests.support.notes import gate, note, notes, until_noted
from tests.support.waiting import until


def slow():
    gate("slow")
    return current_step().attempt


@task(retry=Retry(attempts=1))
def three_steps(ctx):
    ctx.step("first", note, "first")
    attempt = ctx.step("slow", slow)
    ctx.step("last", note, "last")
    return ctx.attempt, attempt


@task
def bystander(ctx):
    pass


@pytest.mark.parametrize("request_to_stop", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_an_orderly_stop_finishes_the_step_claims_no_more_and_costs_no_attempt(
    start_worker, durable, request_to_stop
):
    handle, worker = three_steps.start(), start_worker()
    until_noted("at slow")

    worker.send_signal(request_to_stop)
    until(lambda: "Stopping" in worker.log)
    latecomer = bystander.start()
    note("open slow")

    assert worker.wait(60) == 0
    assert (handle.status(), latecomer.status()) == (Status.PENDING, Status.PENDING)
    assert notes() == ["first", "at slow", "open slow"]
    assert not Worker.objects.exists()

    durable.drain()
    assert handle.result() == (1, 1)
    assert notes() == ["first", "at slow", "open slow", "last"]


def test_another_worker_takes_over_from_a_killed_one_at_the_step_it_was_in(start_worker):
    handle, doomed = three_steps.start(), start_worker(LEASE="2s")
    until_noted("at slow")
    heir = start_worker(LEASE="2s").until_registered()

    doomed.kill()
    doomed.wait()
    note("open slow")

    assert handle.result(60) == (1, 1)
    assert list(
        Note.objects.exclude(text="open slow").order_by("id").values_list("text", "pid")
    ) == [
        ("first", doomed.pid),
        ("at slow", doomed.pid),
        ("at slow", heir.pid),
        ("last", heir.pid),
    ]
    assert Worker.objects.get().pid == heir.pid
