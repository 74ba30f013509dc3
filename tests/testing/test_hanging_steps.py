import asyncio
import signal
import threading
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import connection

from durable_tasks import Retry, StepFailed, StepTimeout, task
from tests.support.notes import note, notes


def in_python():
    threading.Event().wait()


def in_the_database():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(3600)")


def between_queries():
    while True:
        notes()


def catching_exceptions():
    while True:
        with suppress(Exception):
            in_python()


async def in_a_coroutine():
    await asyncio.Event().wait()


async def in_the_async_orm():
    await sync_to_async(in_the_database)()


@task(retry=Retry(attempts=2, delay=0))
def hangs(ctx, where, atomic):
    try:
        ctx.using(timeout="50ms", atomic=atomic).step("hang", globals()[where])
    except StepFailed as failure:
        return ctx.step("after", note, "went on"), failure.caused_by(StepTimeout)


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize(
    "where",
    [
        "in_python",
        "in_the_database",
        "between_queries",
        "catching_exceptions",
        "in_a_coroutine",
        "in_the_async_orm",
    ],
)
def test_a_hanging_step_is_interrupted_and_the_test_goes_on(durable, where, atomic):
    note("from before")
    handle = hangs.start(where, atomic)
    durable.drain()

    assert handle.result() == ("went on", True)
    assert notes() == ["from before", "went on"]


def test_the_test_runner_s_own_alarm_is_put_back(durable):
    handler = signal.getsignal(signal.SIGALRM)
    assert signal.getitimer(signal.ITIMER_REAL)[0], "pytest-timeout should have set it"
    hangs.start("in_python", False)
    durable.drain()

    assert signal.getsignal(signal.SIGALRM) is handler
    assert signal.getitimer(signal.ITIMER_REAL)[0] > 1
