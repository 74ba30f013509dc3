"""`retry()` through children, maps and compensation."""

import pytest
from django.db import transaction

from durable_tasks import (
    ChildFailed,
    Event,
    ExecutionFailed,
    Retry,
    RetryRefused,
    Status,
    StepFailed,
    emit,
    get_execution,
    task,
)
from durable_tasks.models import Execution
from tests.support.notes import note, notes

ONCE = Retry(attempts=1)


class Go(Event):
    name: str


def needs_repair(name):
    if name.startswith("bad") and "repaired" not in notes():
        raise OSError(name)
    return note(name)


@task(retry=ONCE)
def job(ctx, name):
    return ctx.step("work", needs_repair, name)


@task(retry=ONCE)
def order(ctx):
    ctx.step("charge", note, "charge")
    try:
        return ctx.step("ship", needs_repair, "bad shipment")
    except StepFailed:
        ctx.step("refund", note, "refund")
        raise


def repair_and_retry(handle, **options):
    assert handle.status() == Status.FAILED
    note("repaired")
    handle.retry(**options)


def test_a_retry_after_a_refund_is_refused_naming_the_refund(durable):
    handle = order.start()
    durable.drain()

    with pytest.raises(RetryRefused, match=r"'ship' failed.*step 'refund'.*force=True"):
        repair_and_retry(handle)
    durable.drain()
    assert handle.status() == Status.FAILED

    handle.retry(force=True)
    durable.drain()
    assert notes() == ["charge", "refund", "repaired", "bad shipment"]


def test_a_retry_reaches_the_failed_step_of_a_grandchild(settle):
    @task
    def middle(ctx):
        ctx.invoke("first", job, "good")
        return ctx.invoke("second", job, "bad")

    @task
    def top(ctx):
        return ctx.invoke("middle", middle)

    handle = top.start()
    settle()
    repair_and_retry(handle)
    settle()

    assert handle.result(0) == "bad"
    assert notes() == ["good", "repaired", "bad"]
    assert Execution.objects.count() == 4


@task
def batch(ctx, names):
    return ctx.map("all", job, names, concurrency=1)


def test_a_retry_runs_only_the_failed_items_of_a_map(settle):
    handle = batch.start(["bad 1", "good", "bad 2"])
    settle()
    handle.retry()
    settle()
    repair_and_retry(handle)
    settle()

    assert handle.result(0) == ["bad 1", "good", "bad 2"]
    assert notes() == ["good", "repaired", "bad 1", "bad 2"]


def test_retried_items_keep_to_the_map_s_limit(durable):
    @task(retry=ONCE)
    def slow(ctx, name):
        ctx.step("work", needs_repair, name)
        ctx.wait_for_event("go", Go.where(name=name))

    @task
    def parent(ctx):
        ctx.map("all", slow, ["bad 1", "bad 2"], concurrency=1)

    handle = parent.start()
    durable.drain()
    repair_and_retry(handle)
    durable.drain()
    assert notes() == ["repaired", "bad 1"]
    emit(Go(name="bad 1"))
    durable.drain()

    assert notes() == ["repaired", "bad 1", "bad 2"]


def test_retried_items_that_are_detached_run_even_if_the_parent_is_cancelled_at_once(durable):
    @task
    def detaches(ctx):
        return ctx.using(detached=True).map("all", job, ["bad 1", "bad 2"], concurrency=1)

    handle = detaches.start()
    durable.drain()
    repair_and_retry(handle)
    handle.cancel(force=True)
    durable.drain()

    assert notes() == ["repaired", "bad 1", "bad 2"]


def test_a_retry_takes_the_result_of_a_child_that_was_retried_first(durable):
    handle = batch.start(["bad"])
    durable.drain()
    repair_and_retry(get_execution(Execution.objects.get(parent_id=handle.id).id))
    durable.drain()
    handle.retry()
    durable.drain()

    assert handle.result() == ["bad"]
    assert notes() == ["repaired", "bad"]


def test_a_child_whose_failure_was_caught_is_not_retried(durable):
    @task
    def parent(ctx):
        try:
            ctx.invoke("optional", job, "bad optional")
        except ChildFailed:
            return ctx.invoke("fallback", job, "bad fallback")

    handle = parent.start()
    durable.drain()
    repair_and_retry(handle)
    durable.drain()

    assert handle.result() == "bad fallback"
    assert handle.child_counts() == {Status.FAILED: 1, Status.SUCCEEDED: 1}


def test_a_child_s_refund_refuses_the_whole_retry(durable):
    @task
    def parent(ctx):
        return ctx.invoke("order", order)

    handle = parent.start()
    durable.drain()

    with pytest.raises(RetryRefused, match="refund"):
        repair_and_retry(handle)
    assert (handle.status(), handle.child_counts()) == (Status.FAILED, {Status.FAILED: 1})
    handle.retry(force=True)
    durable.drain()
    assert handle.result() == "bad shipment"


@pytest.mark.django_db(transaction=True)
def test_a_child_s_refund_refuses_a_retry_inside_a_transaction_too(durable):
    @task
    def parent(ctx):
        return ctx.invoke("order", order)

    handle = parent.start()
    durable.drain()

    with transaction.atomic(), pytest.raises(RetryRefused, match="refund"):
        handle.retry()


def test_a_retry_does_not_bring_a_cancelled_child_back(durable):
    @task
    def parent(ctx):
        child = ctx.start("child", job.using(delay="1h"), "good")
        child.cancel()
        child.result()

    handle = parent.start()
    durable.drain()
    handle.retry()
    durable.advance("1h")

    with pytest.raises(ExecutionFailed, match="Cancelled"):
        handle.result()
    assert notes() == []


def test_a_retry_that_a_settled_race_would_defeat_is_refused(durable):
    @task
    def parent(ctx):
        return ctx.wait_for_any("race", child=ctx.start("child", job, "bad")).event.result()

    handle = parent.start()
    durable.drain()

    with pytest.raises(RetryRefused, match="force=True"):
        repair_and_retry(handle)
