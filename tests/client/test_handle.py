"""Finding an execution, and reading its status and result."""

from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction

from durable_tasks import (
    Event,
    ExecutionCancelled,
    ExecutionFailed,
    ExecutionNotFound,
    Retry,
    Status,
    UsageError,
    aemit,
    get_execution,
    task,
)


class Answered(Event):
    text: str


@task
def echo(ctx, value=None):
    return value


def test_get_execution_takes_a_uuid_or_its_text(db):
    handle = echo.start()

    for id_ in (handle.id, str(handle.id), handle.id.hex):
        found = get_execution(id_)
        assert (found, found.id, found.created) == (handle, handle.id, False)


@pytest.mark.parametrize("id_", [uuid4(), "42", "", 42, None, b"42"], ids=type)
def test_get_execution_raises_not_found_for_anything_else(db, id_):
    with pytest.raises(ExecutionNotFound):
        get_execution(id_)


def test_the_status_follows_the_execution(durable):
    seen = []

    @task(retry=Retry(delay="1h", jitter=0))
    def journey(ctx):
        ctx.step("look", lambda: seen.append(handle.status()))
        if ctx.attempt == 1:
            raise OSError
        ctx.sleep("nap", "2h")
        ctx.wait_for_event("answer", Answered, timeout="2h")

    handle = journey.start()
    seen.append(handle.status())
    for pause in (0, "90m", "2h", "2h"):
        durable.advance(pause)
        seen.append(handle.status())

    assert seen == ["pending", "running", "pending", "waiting", "waiting", "failed"]
    assert all(isinstance(status, Status) for status in seen)


@pytest.mark.parametrize("value", [None, False, 0, ""])
def test_an_empty_result_is_a_result(durable, value):
    handle = echo.start(value)
    durable.drain()

    assert repr(handle.result()) == repr(value)


def test_the_result_of_a_failure_names_the_error(durable):
    @task(retry=Retry(attempts=1))
    def broken(ctx):
        raise ValueError("no stock")

    handle = broken.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"^ValueError: no stock$") as caught:
        handle.result()
    assert (caught.value.error_type, caught.value.message) == ("ValueError", "no stock")


@pytest.mark.parametrize("timeout", [0, "20ms"])
def test_result_gives_up_after_its_timeout_and_leaves_the_execution_alone(
    transactional_db, timeout
):
    handle = echo.start()

    with pytest.raises(TimeoutError, match=str(handle.id)):
        handle.result(timeout)
    assert handle.status() == Status.PENDING


def test_result_refuses_a_bad_timeout(db):
    with pytest.raises(UsageError, match="timeout='soon'"):
        echo.start().result("soon")


def test_result_blocks_until_the_end(connect):
    handle, other, looks = echo.start(), connect(), []

    def end_it_after_the_third_look(execute, *statement):
        looks.append(execute(*statement))
        if len(looks) == 3:
            other.call(handle.cancel, "too slow")

    with (
        connection.execute_wrapper(end_it_after_the_third_look),
        pytest.raises(ExecutionCancelled, match="too slow"),
    ):
        handle.result()


def test_result_raises_at_once_in_the_transaction_that_started_it(transactional_db):
    with transaction.atomic():
        with transaction.atomic():
            handle = echo.start()
        with pytest.raises(UsageError, match=r"never return.*after the atomic block"):
            handle.result(10)


def test_result_waits_in_a_transaction_that_did_not_start_it(transactional_db):
    handle = echo.start()

    with transaction.atomic(), pytest.raises(TimeoutError):
        echo.start()
        handle.result("20ms")


def test_result_raises_at_once_under_a_snapshot_that_cannot_see_the_end(transactional_db):
    handle = echo.start()

    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        with pytest.raises(UsageError, match=r"never return.*snapshot"):
            handle.result(10)


def test_the_async_twins_do_what_their_namesakes_do(durable):
    @task
    def ask(ctx, question):
        return question, ctx.wait_for_event("answer", Answered).text

    answered, dropped = (async_to_sync(ask.astart)(question) for question in ("why?", "how?"))
    assert async_to_sync(dropped.acancel)("asked twice") is True
    durable.drain()
    assert async_to_sync(answered.astatus)() == Status.WAITING
    async_to_sync(aemit)(Answered(text="because"))
    durable.drain()

    assert async_to_sync(answered.aresult)() == ("why?", "because")
    with pytest.raises(ExecutionCancelled, match="asked twice"):
        async_to_sync(dropped.aresult)()
