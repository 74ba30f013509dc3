"""Whole workflows, run both by the test kit and by a real worker."""

import asyncio

import pytest

from durable_tasks import (
    Cancelled,
    Event,
    Retry,
    Status,
    TimedOut,
    Winner,
    current_step,
    emit,
    get_execution,
    task,
)
from durable_tasks.models import Subscription
from tests.support.notes import note, notes


class Decided(Event):
    approval: int
    approved: bool = True


class Replied(Event):
    approval: int
    text: str = ""


@pytest.fixture(params=["kit", "worker"])
def settle(request):
    """Runs all that is due."""
    if request.param == "kit":
        durable = request.getfixturevalue("durable")
        return lambda: durable.drain(replay_each_step=True)
    start_worker = request.getfixturevalue("start_worker")

    def burst():
        worker = start_worker("--burst")
        assert worker.wait(60) == 0, worker.log

    return burst


pytestmark = pytest.mark.django_db(transaction=True)


@task
def approval(ctx, number, timeout):
    decision = ctx.subscribe("decision", Decided.where(approval=number))
    ctx.step("post", note, f"card {number}")
    return ctx.wait_for_any(
        "race", decision=decision, reply=Replied.where(approval=number), timeout=timeout
    )


def test_each_approval_gets_its_own_winner(settle):
    handles = approval.start_many([(1, "24h"), (2, "24h"), (3, 0)])
    settle()
    emit(Decided(approval=1))
    emit(Replied(approval=2, text="why?"))
    settle()

    assert [handle.result(0) for handle in handles] == [
        Winner("decision", Decided(approval=1)),
        Winner("reply", Replied(approval=2, text="why?")),
        TimedOut(),
    ]
    assert sorted(notes()) == ["card 1", "card 2", "card 3"]
    assert not Subscription.objects.exists()


@task
def square(ctx, number):
    return number * number


async def succeed_the_second_time():
    await asyncio.sleep(0)
    current_step().report(attempt=current_step().attempt)
    return 1 // (current_step().attempt - 1)


@task
def composed(ctx, other_id):
    early = ctx.wait_for_event("early", Decided.where(approval=7).since(ctx.created_at))
    ctx.using(retry=Retry(delay=0), timeout="1m").step("async", succeed_the_second_time)
    ctx.using(atomic=True).step("pay", note, "paid")
    squares = ctx.map("squares", square, range(5), concurrency=2)
    both = ctx.wait_for_all(
        "both", child=ctx.start("child", square, 6), other=get_execution(other_id)
    )
    return early.approval, squares, {name: end.result() for name, end in both.items()}


def test_a_workflow_composed_of_look_backs_steps_and_children(settle):
    handle = composed.start(square.start(7).id)
    emit(Decided(approval=7))
    settle()

    assert handle.result(0) == (7, [0, 1, 4, 9, 16], {"child": 36, "other": 49})
    assert handle.progress() == {"attempt": 2}
    assert notes() == ["paid"]


@task
def thread(ctx):
    replies = ctx.listen("replies", Replied)
    try:
        ctx.step("answer", note, replies.wait().text)
        ctx.continue_as_new()
    except Cancelled as cancelled:
        ctx.step("farewell", note, cancelled.reason)


def test_a_loop_hears_every_event_until_it_is_cancelled(settle):
    handle = thread.start()
    settle()
    for text in "abc":
        emit(Replied(approval=1, text=text))
    settle()
    handle.cancel("enough")
    settle()

    assert notes() == ["a", "b", "c", "enough"]
    assert handle.status() == Status.CANCELLED


@task
def impatient(ctx):
    return ctx.wait_for_event("decision", Decided, timeout=0).approval


@task
def parent_of_impatient(ctx):
    return ctx.invoke("child", impatient)


def test_retry_reaches_the_child_and_the_event_that_it_missed(settle):
    handle = parent_of_impatient.start()
    settle()
    assert handle.status() == Status.FAILED
    emit(Decided(approval=9))
    handle.retry()
    settle()

    assert handle.result(0) == 9
