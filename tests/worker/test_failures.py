"""What goes wrong in one execution stays there."""

import sys
from contextlib import closing

import pytest
from django.db import OperationalError, connection, transaction

from durable_tasks import ExecutionFailed, Retry, Status, StepFailed, current_step, task
from tests.support.notes import gate, note, notes, until_noted
from tests.support.waiting import until_status


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def misbehave(how):
    if how == "exit":
        sys.exit(3)
    raise {"nul": ValueError("a\0b"), "str": Unprintable(), "interrupt": KeyboardInterrupt()}[how]


@task(retry=Retry(attempts=2, delay=0))
def awkward(ctx, how, in_step):
    ctx.step("misbehave", misbehave, how) if in_step else misbehave(how)


@task
def noter(ctx, text):
    return ctx.step("note", note, text)


def test_any_exception_is_recorded_and_the_only_thread_lives_on(start_worker):
    errors = {
        "nul": "ValueError",
        "str": "Unprintable",
        "exit": "SystemExit",
        "interrupt": "KeyboardInterrupt",
    }
    cases = [(how, in_step) for how in errors for in_step in (False, True)]
    handles = awkward.start_many(cases)
    start_worker("--concurrency", "1")

    for (how, _), handle in zip(cases, handles, strict=True):
        with pytest.raises(ExecutionFailed, match=errors[how]):
            handle.result(60)
    assert noter.start("alive").result(60) == "alive"


@task
def sloppy(ctx):
    def leave_a_transaction_open():
        transaction.set_autocommit(False)
        note("never committed")

    ctx.step("sloppy", leave_a_transaction_open)


def test_a_transaction_left_open_fails_its_step_and_does_not_swallow_the_next_one_s_writes(
    start_worker,
):
    first, second = sloppy.start(), noter.start("committed")
    start_worker("--concurrency", "1")

    with pytest.raises(ExecutionFailed, match="'sloppy' left a transaction open"):
        first.result(60)
    second.result(60)
    assert notes() == ["committed"]


def read_from_a_database_that_is_away():
    note(f"attempt {current_step().attempt}")
    with closing(connection.copy()) as reporting:
        reporting.settings_dict["NAME"] += "_missing"
        reporting.ensure_connection()


@task(retry=Retry(attempts=2, delay=0))
def reporter(ctx):
    try:
        ctx.step("read", read_from_a_database_that_is_away)
    except StepFailed as failure:
        return failure.caused_by(OperationalError)


def test_an_outage_of_another_database_is_an_ordinary_failed_attempt(start_worker):
    handle = reporter.start()
    start_worker()

    assert handle.result(60) is True
    assert notes() == ["attempt 1", "attempt 2"]


@task
def gated(ctx):
    ctx.step("gate", gate, "gate")
    ctx.step("after", note, "went on")


def test_a_force_cancel_fences_the_run_and_frees_its_thread(start_worker):
    handle = gated.start()
    start_worker("--concurrency", "1")
    until_noted("at gate")

    assert handle.cancel(force=True) is True
    note("open gate")
    until_status(noter.start("next"), Status.SUCCEEDED)

    assert handle.status() == Status.CANCELLED
    assert notes() == ["at gate", "open gate", "next"]
