"""An error keeps its identity, whatever its class does and wherever it is raised."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.core.management import call_command
from opentelemetry.sdk.trace import TracerProvider

from durable_tasks import (
    Cancelled,
    ExecutionFailed,
    Middleware,
    PermanentError,
    Retry,
    RetryAfter,
    StepFailed,
    current_step,
    signals,
    task,
)
from durable_tasks.telemetry import OpenTelemetryMiddleware
from tests.support.engine.process_state import forget_receivers
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db

THRICE = Retry(attempts=3, delay=0)


class Falsy(Exception):
    def __len__(self):
        return 0


@dataclass(frozen=True)
class Frozen(Exception):
    reason: str


class Hostile(Exception):
    def refuse(self, *args):
        raise ZeroDivisionError

    __bool__ = __eq__ = __hash__ = __getattr__ = __str__ = refuse


ODD = {cls.__name__: cls for cls in (Falsy, Frozen, Hostile, asyncio.CancelledError, SystemExit)}
seen = []


class Watching(Middleware):
    @contextmanager
    def around(self, execution, captured):
        try:
            yield
        except BaseException as error:
            seen.append(type(error).__name__)
            raise

    around_step = around


class Inner(Watching):
    pass


class Tracing(OpenTelemetryMiddleware):
    def __init__(self):
        super().__init__(TracerProvider(shutdown_on_exit=False))


@pytest.fixture
def with_middleware(settings, monkeypatch):
    forget_receivers(monkeypatch)
    paths = [f"{__name__}.{name}" for name in ("Watching", "Tracing", "Inner")]
    settings.DURABLE_TASKS = {"MIDDLEWARE": paths}
    seen.clear()


def plain(name):
    raise ODD[name]("no")


async def awaited(name):
    plain(name)


async def through_a_thread(name):
    await sync_to_async(plain)(name)


def in_its_own_generator(name):
    with contextmanager(lambda: (yield))():
        plain(name)


PLACES = {
    "plain": (plain, {}),
    "atomic": (plain, {"atomic": True}),
    "timed": (plain, {"timeout": "1m"}),
    "async": (awaited, {}),
    "timed async": (awaited, {"timeout": "1m"}),
    "sync_to_async": (through_a_thread, {}),
    "generator": (in_its_own_generator, {}),
}


@task
def raise_everywhere(ctx, name):
    policy, outcomes = Retry(attempts=2, delay=0, give_up_on=ODD[name]), {}
    for place, (fn, options) in PLACES.items():
        try:
            outcomes[place] = ctx.using(retry=policy, **options).step(place, fn, name)
        except StepFailed as failure:
            outcomes[place] = failure.error_type, failure.caused_by(ODD[name])
    return outcomes


@pytest.mark.parametrize("name", ODD)
def test_a_step_fails_with_what_it_raised(durable, with_middleware, name):
    handle = raise_everywhere.start(name)
    durable.drain()
    assert handle.result() == dict.fromkeys(PLACES, (name, True))
    # Two see each, so none was tried again.
    assert len(seen) == 2 * len(PLACES)


@pytest.mark.django_db(transaction=True)
def test_a_step_fails_with_what_it_raised_on_a_worker():
    handles = {name: raise_everywhere.start(name) for name in ODD}
    call_command("run_durable_worker", "--burst", "--concurrency=2", verbosity=0)
    for name, handle in handles.items():
        assert handle.result(0) == dict.fromkeys(PLACES, (name, True))


@pytest.mark.parametrize("error", [*ODD.values(), StopIteration])
def test_a_body_s_error_passes_a_shield_and_each_middleware_unchanged(
    durable, with_middleware, error
):
    @task(retry=Retry(attempts=1))
    def body(ctx):
        try:
            with ctx.shield():
                raise error("no")
        except error:
            seen.append("caught")
            raise

    handle = body.start()
    durable.drain()
    with pytest.raises(ExecutionFailed) as failed:
        handle.result()
    assert failed.value.error_type == error.__name__
    assert seen == ["caught", error.__name__, error.__name__]


def test_a_shield_also_decorates_a_function(durable):
    @task
    def body(ctx):
        undo = ctx.shield()(lambda: ctx.step("undo", int, "1"))
        return undo() + undo()

    handle = body.start()
    durable.drain()
    assert handle.result() == 2


def test_an_async_stub_fails_with_a_falsy_error(durable):
    durable.stub_step("plain", side_effect=awaited)
    handle = raise_everywhere.start("Falsy")
    durable.drain()
    assert handle.result()["plain"] == ("Falsy", True)


def fail_step(durable, fn, retry=THRICE):
    """The step's failure, and how many attempts it had."""
    failures, attempts = [], []

    def attempt():
        attempts.append(current_step().attempt)
        return fn()

    @task(retry=retry)
    def body(ctx):
        try:
            ctx.step("step", attempt)
        except StepFailed as failure:
            failures.append(failure)

    body.start()
    durable.drain()
    return failures[0], len(attempts)


def raising(error):
    def fn():
        raise error

    return fn


@pytest.mark.parametrize("error", [PermanentError, KeyError])
def test_a_task_group_s_one_error_stands_for_itself(durable, error):
    async def refuse():
        raise error(404)

    async def charge():
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    failure, attempts = fail_step(durable, charge, Retry(3, 0, give_up_on=LookupError))
    assert (attempts, failure.error_type, failure.message) == (1, error.__name__, "404")
    assert failure.caused_by(error)
    assert failure.caused_by(ExceptionGroup)


def test_one_hopeless_error_at_any_depth_ends_the_attempts(durable):
    inner = BaseExceptionGroup("inner", [PermanentError("stolen"), asyncio.CancelledError()])
    group = BaseExceptionGroup("all", [OSError("down"), Hostile(), inner])
    failure, attempts = fail_step(durable, raising(group))
    assert (attempts, failure.error_type) == (1, "BaseExceptionGroup")
    assert "OSError: down" in failure.message
    assert "PermanentError: stolen" in failure.message
    causes = [failure.caused_by(cls) for cls in (OSError, PermanentError, KeyError)]
    assert causes == [True, True, False]


def test_a_group_waits_as_long_as_any_member_asks():
    group = ExceptionGroup("all", [RetryAfter("1m"), OSError(), RetryAfter("1h"), RetryAfter("?")])
    assert THRICE.delay_after(1, group) == timedelta(hours=1)


def test_retry_after_keeps_what_it_was_raised_from(durable):
    def throttled():
        raise RetryAfter(0) from ConnectionError("HTTP 429")

    failure, attempts = fail_step(durable, throttled, Retry(3, give_up_on=ConnectionError))
    assert (attempts, failure.error_type) == (3, "RetryAfter")
    assert failure.message == "asked for a retry after 0 (ConnectionError: HTTP 429)"
    assert failure.caused_by(OSError)
    assert failure.caused_by(RetryAfter)


def test_a_body_s_group_with_a_permanent_error_is_not_retried(durable):
    @task(retry=THRICE)
    def body(ctx):
        note("ran")
        raise ExceptionGroup("all", [OSError(), PermanentError()])

    handle = body.start()
    durable.drain()
    assert (handle.status(), notes()) == ("failed", ["ran"])


def test_a_step_s_failure_in_a_group_ends_the_body_and_can_be_retried(durable):
    @task
    def body(ctx):
        try:
            return ctx.step("charge", int)
        except StepFailed as failure:
            raise ExceptionGroup("all", [failure]) from None

    durable.stub_step("charge", side_effect=[PermanentError(), "paid"])
    handle = body.start()
    durable.drain()
    handle.retry()
    durable.drain()
    assert handle.result() == "paid"


def test_a_cancellation_in_a_group_cancels(durable):
    @task
    def body(ctx):
        try:
            ctx.sleep("sleep", "1h")
        except Cancelled as cancelled:
            raise BaseExceptionGroup("all", [cancelled]) from None

    handle = body.start()
    durable.drain()
    handle.cancel()
    durable.drain()
    assert handle.status() == "cancelled"


def test_a_receiver_that_is_cancelled_does_not_fail_the_execution(durable, monkeypatch):
    def receiver(**_):
        raise asyncio.CancelledError

    @task(retry=Retry(attempts=1))
    def body(ctx):
        return ctx.step("step", int)

    monkeypatch.setattr(signals.step_finished, "receivers", [])
    signals.step_finished.connect(receiver)
    handle = body.start()
    durable.drain()
    assert handle.result() == 0
