"""Cancelling with no more of the execution's code run."""

import pytest
from django.db import transaction

from durable_tasks import (
    Cancelled,
    Event,
    ExecutionCancelled,
    PermanentError,
    Status,
    UsageError,
    emit,
    task,
)
from durable_tasks.models import Subscription
from tests.support.engine.by_hand import claim_ready, hand_back
from tests.support.notes import note, notes
from tests.support.waiting import until_status


class Paid(Event):
    pass


@task
def order(ctx, *, fail=False):
    paid = ctx.subscribe("paid", Paid)
    ctx.step("reserve", note, "reserved")
    if fail:
        raise PermanentError
    try:
        paid.wait("1h")
    except Cancelled:
        ctx.step("release", note, "released")
    ctx.step("ship", note, "shipped")


@pytest.mark.parametrize("delay", [None, "1h"])
def test_an_execution_that_never_ran_is_cancelled_at_once(durable, delay):
    handle = order.using(delay=delay).start()

    assert handle.cancel("out of stock") is True
    assert handle.status() == Status.CANCELLED
    durable.advance("2h")

    assert notes() == []
    with pytest.raises(ExecutionCancelled, match="out of stock"):
        handle.result()


def test_an_execution_that_was_claimed_ahead_but_never_ran_runs_none_of_its_code(durable):
    @task
    def plain(ctx):
        note("ran")

    handle = plain.start()
    (claim,) = claim_ready(plain)
    handle.cancel()
    hand_back(claim)
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, [])


@pytest.mark.parametrize(("fail", "force"), [(True, False), (False, True)], ids=["failed", "force"])
def test_a_failed_or_forced_execution_is_cancelled_at_once_and_stops_listening(
    durable, fail, force
):
    handle = order.start(fail=fail)
    durable.drain()
    assert Subscription.objects.exists()

    assert handle.cancel(force=force) is True
    assert handle.status() == Status.CANCELLED
    assert not Subscription.objects.exists()
    emit(Paid())
    durable.advance("2h")

    assert notes() == ["reserved"]


@pytest.mark.parametrize("ending", ["return", "raise"])
def test_a_force_cancel_during_a_step_lets_nothing_follow_it(durable, ending):
    def be_cancelled():
        handle.cancel(force=True)
        if ending == "raise":
            raise OSError

    @task
    def overtaken(ctx):
        try:
            ctx.step("slow", be_cancelled)
        finally:
            ctx.step("next", note, "went on")

    handle = overtaken.start()
    durable.advance("1h")

    assert (handle.status(), notes()) == (Status.CANCELLED, [])


@pytest.mark.parametrize("force", [False, True])
def test_cancel_is_false_and_changes_nothing_after_success_or_an_earlier_cancel(durable, force):
    succeeded, cancelled = order.start(), order.start()
    cancelled.cancel("first")
    durable.drain()
    emit(Paid())
    durable.drain()

    assert succeeded.cancel(force=force) is False
    assert cancelled.cancel("second", force=force) is False
    assert succeeded.status() == Status.SUCCEEDED
    with pytest.raises(ExecutionCancelled, match="first"):
        cancelled.result()


def test_any_text_can_be_a_reason(db):
    handle = order.start()
    handle.cancel("a\0b \ud800 100%")

    with pytest.raises(ExecutionCancelled, match=r"a.*b .* 100%"):
        handle.result()


@pytest.mark.parametrize(
    ("arguments", "message"), [((True,), "reason=True"), (("", "yes"), "force='yes'")]
)
def test_bad_arguments_cancel_nothing(db, arguments, message):
    handle = order.start()

    with pytest.raises(UsageError, match=message):
        handle.cancel(*arguments)
    assert handle.status() == Status.PENDING


def test_a_cancel_that_is_rolled_back_never_happens(transactional_db, durable):
    handle = order.start()

    with transaction.atomic():
        assert handle.cancel() is True
        transaction.set_rollback(True)
    durable.drain()

    assert handle.status() == Status.WAITING


def test_cancel_in_a_transaction_has_taken_effect_once_that_commits(transactional_db):
    handle = order.start()

    with transaction.atomic():
        handle.cancel()

    # Were it still pending, a worker could claim it and run it.
    assert handle.status() == Status.CANCELLED


def test_a_cancel_survives_a_caller_that_dies_right_after_its_commit(transactional_db, durable):
    handle = order.start()

    def die():
        raise SystemExit

    with pytest.raises(SystemExit), transaction.atomic():
        transaction.on_commit(die)
        handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, [])


def test_an_uncommitted_cancel_stalls_no_one(connect, start_worker):
    handle, caller = order.start(), connect()
    caller.begin()
    caller.call(handle.cancel, force=True)

    start_worker()
    until_status(handle, Status.WAITING)
    emit(Paid())
    until_status(handle, Status.SUCCEEDED)
    caller.commit()

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["reserved", "shipped"])
