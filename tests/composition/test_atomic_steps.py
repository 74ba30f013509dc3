import pytest
from django.contrib.auth.models import Permission
from django.db import IntegrityError, transaction

from durable_tasks import ExecutionFailed, Retry, Status, StepFailed, current_step, task
from tests.app.models import Note
from tests.support.notes import note, notes


def run_atomically(settle, fn):
    @task(retry=Retry(attempts=2, delay=0))
    def one_step(ctx):
        return ctx.using(atomic=True).step("step", fn)

    handle = one_step.start()
    settle()
    return handle


def test_a_failed_attempt_is_rolled_back(settle):
    def pay():
        note(f"attempt {current_step().attempt}")
        return 1 // (current_step().attempt - 1)

    assert run_atomically(settle, pay).result(0) == 1
    assert notes() == ["attempt 2"]


def test_a_result_that_cannot_be_stored_rolls_back(settle):
    with pytest.raises(ExecutionFailed, match="SerializationError"):
        run_atomically(settle, lambda: Note.objects.create(text="x")).result(0)
    assert notes() == []


def test_a_deferred_constraint_that_fails_at_commit_fails_the_step(settle):
    def dangle():
        note("paid")
        Permission.objects.create(content_type_id=-1)

    @task(retry=Retry(attempts=1))
    def careful(ctx):
        try:
            ctx.using(atomic=True).step("dangle", dangle)
        except StepFailed as failure:
            return failure.caused_by(IntegrityError)

    handle = careful.start()
    settle()

    assert handle.result(0) is True
    assert notes() == []


def test_a_step_that_has_spoilt_its_transaction_is_not_taken_for_done(settle):
    def swallow():
        note("paid")
        try:
            Note.objects.create(text=None)
        except IntegrityError:
            return "fine"

    assert run_atomically(settle, swallow).status() == Status.FAILED
    assert notes() == []


@task
def receipt(ctx, text):
    ctx.step("send", note, text)


def test_starts_and_callbacks_happen_for_the_attempt_that_commits(settle):
    def pay():
        attempt = current_step().attempt
        receipt.start(f"started by {attempt}")
        transaction.on_commit(lambda: receipt.start(f"called back by {attempt}"))
        return 1 // (attempt - 1)

    run_atomically(settle, pay)

    assert sorted(notes()) == ["called back by 2", "started by 2"]


def test_a_callback_that_raises_does_not_repeat_the_step(settle):
    def pay():
        transaction.on_commit(lambda: 1 // 0)
        return note("paid")

    assert run_atomically(settle, pay).result(0) == "paid"
    assert notes() == ["paid"]


def test_the_async_orm_joins_the_transaction(settle):
    async def pay():
        await Note.objects.acreate(text=f"attempt {current_step().attempt}")
        return 1 // (current_step().attempt - 1)

    assert run_atomically(settle, pay).result(0) == 1
    assert notes() == ["attempt 2"]


def test_its_reports_outlast_a_rollback(settle):
    def pay():
        current_step().report(reached="the bank")
        raise OSError

    assert run_atomically(settle, pay).progress() == {"reached": "the bank"}
