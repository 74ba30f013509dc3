"""Calls that can never work: each fails the execution at once, says why, and stores nothing."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from django.db import transaction

from durable_tasks import (
    Event,
    ExecutionFailed,
    UsageError,
    current_step,
    emit,
    emit_many,
    get_execution,
    task,
)
from durable_tasks.models import EmittedEvent, Execution, Step


class Poked(Event):
    pass


@task
def bystander(ctx):
    pass


@pytest.fixture
def failure_of(durable):
    """Runs a function as a task's body, leaving no time for a retry, and returns its failure."""

    def run(body):
        @task
        def misuser(ctx):
            body(ctx)

        handle = misuser.start()
        durable.drain()
        with pytest.raises(ExecutionFailed) as caught:
            handle.result()
        return caught

    return run


each_ctx_call = pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda ctx: ctx.step("inner", int), id="step"),
        pytest.param(lambda ctx: ctx.sleep("inner", 1), id="sleep"),
        pytest.param(lambda ctx: ctx.now("inner"), id="now"),
        pytest.param(lambda ctx: ctx.emit("inner", Poked()), id="emit"),
        pytest.param(lambda ctx: ctx.subscribe("inner", Poked), id="subscribe"),
        pytest.param(lambda ctx: ctx.wait_for_event("inner", Poked), id="wait_for_event"),
        pytest.param(lambda ctx: ctx.wait_for_any("inner", poked=Poked), id="wait_for_any"),
    ],
)


@each_ctx_call
def test_a_ctx_call_inside_a_step_is_refused(failure_of, call):
    failure = failure_of(lambda ctx: ctx.step("outer", call, ctx))

    failure.match(r"UsageError.*inside the step 'outer'.*in the body")
    assert not Step.objects.filter(key="inner").exists()


@each_ctx_call
def test_a_ctx_call_inside_a_transaction_is_refused(failure_of, call):
    failure = failure_of(transaction.atomic()(call))

    failure.match(r"UsageError.*inside transaction\.atomic\(\).*in a step")


@each_ctx_call
def test_a_ctx_call_from_another_thread_is_refused(failure_of, call):
    with ThreadPoolExecutor(1) as other:
        failure = failure_of(lambda ctx: other.submit(call, ctx).result())

    failure.match(r"UsageError.*another thread.*body's own thread")


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda ctx: bystander.start(), r"ctx\.start"),
        (lambda ctx: bystander.start_many([()]), r"ctx\.map"),
        (lambda ctx: emit(Poked()), r"ctx\.emit"),
        (lambda ctx: emit_many([Poked()]), r"ctx\.emit"),
        (lambda ctx: get_execution(ctx.execution_id).result(0), r"ctx\.wait_for_any"),
        (lambda ctx: get_execution(ctx.execution_id).cancel(), "in a step"),
        (lambda ctx: get_execution(ctx.execution_id).retry(), "in a step"),
    ],
)
def test_a_client_call_in_the_body_is_refused(failure_of, call, fix):
    def after_a_step(ctx):
        ctx.step("first", int)
        call(ctx)

    failure_of(after_a_step).match(f"UsageError.*every replay.*{fix}")

    assert (Execution.objects.count(), EmittedEvent.objects.count()) == (1, 0)


def test_client_calls_are_welcome_in_a_step(durable):
    def act():
        emit(Poked())
        return bystander.start().id

    @task
    def actor(ctx):
        return ctx.step("act", act)

    handle = actor.start()
    durable.drain()

    assert get_execution(handle.result()).status() == "succeeded"
    assert EmittedEvent.objects.count() == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.step("", int), "key is empty"),
        (lambda ctx: ctx.step(7, int), "key must be text"),
        (lambda ctx: ctx.step(int, 7), "key"),
        (lambda ctx: ctx.step("a\0", int), "NUL"),
        (lambda ctx: ctx.step("k" * 5000, int), "Shorten it"),
        (lambda ctx: ctx.step("pay", int("7")), r"not a function.*ctx\.step\(key, fn, arg\)"),
        (lambda ctx: ctx.step("pay", lambda amount: amount), r"'pay'.*missing.*'amount'"),
        (lambda ctx: ctx.using(retry=3), r"Retry\(attempts=3\)"),
        (lambda ctx: ctx.sleep("nap", "1 month"), "'1 month'"),
        (lambda ctx: ctx.sleep("nap", -1), "negative"),
        (lambda ctx: ctx.sleep("nap", None), "None"),
        (lambda ctx: ctx.sleep("nap", timedelta.max), "duration"),
        (lambda ctx: ctx.sleep("nap", datetime(2030, 1, 1)), "naive"),
        (lambda ctx: ctx.emit("poke", Poked), "Pass an instance"),
        (lambda ctx: current_step(), "outside a step"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_recorded(failure_of, call, message):
    failure_of(call).match(message)

    assert not Step.objects.exists()


def test_a_task_given_as_a_step_says_how_to_run_it(failure_of):
    failure_of(lambda ctx: ctx.step("run", bystander)).match(r"ctx\.invoke")


def test_current_step_is_refused_outside_any_task():
    with pytest.raises(UsageError, match="outside a step"):
        current_step()
