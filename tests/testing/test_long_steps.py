"""Steps that go on while something else happens: held, cancelled half way, or never ending."""

import threading
import time

import pytest
from django.db import connection, transaction

from durable_tasks import (
    Retry,
    Status,
    StepFailed,
    StepTimeout,
    UsageError,
    current_step,
    emit,
    get_execution,
    task,
)
from durable_tasks.testing import Durable
from tests.support.events import Decided
from tests.support.notes import note, notes
from tests.testing.chats import achat, anote, astream, chat, nothing_is_left_over, stream  # noqa: F401


def export(cancel_at=None):
    step = current_step()
    for page in range(step.resume_from or 0, 4):
        note(f"page {page}")
        if page == cancel_at:
            get_execution(step.execution_id).cancel()
        step.checkpoint(page + 1)
    return step.attempt


async def aexport():
    step = current_step()
    for page in range(step.resume_from or 0, 4):
        await anote(f"page {page}")
        await step.acheckpoint(page + 1)
    return step.attempt


PAGES = [f"page {page}" for page in range(4)]


@task
def alone(ctx, fn, *args):
    return ctx.step("export", globals()[fn], *args)


@task
def spawned(ctx, fn, *args):
    return ctx.spawn("export", globals()[fn], *args).result()


@task
async def awaited(ctx, fn, *args):
    return await ctx.step("export", globals()[fn], *args)


exports = pytest.mark.parametrize(
    ("body", "fn"),
    [(alone, "export"), (spawned, "export"), (awaited, "aexport")],
    ids=["step", "spawn", "async"],
)


@pytest.mark.parametrize("body", [chat, achat], ids=["plain", "async"])
def test_a_held_step_loses_to_an_event_or_a_timeout_and_wins_once_released(durable, body):
    durable.hold_step("model")
    model = durable.stub_step("model", "answer")
    stopped = body.start("stream")
    durable.drain(replay_each_step=True)
    assert "stop" in durable.waiting_for(stopped)
    emit(Decided())
    late = body.start("stream")
    durable.advance("20s")
    assert (stopped.result(), late.status()) == ("stop", Status.WAITING)

    answered = body.start("stream")
    durable.advance("11s")
    assert (late.result(), model.call_count) == ("timeout", 0)

    durable.release_step("model")
    durable.drain()
    assert (answered.result(), model.call_count) == ("answer", 1)


@pytest.mark.parametrize(("body", "fn"), [(chat, "stream"), (achat, "astream")])
def test_a_running_step_is_stopped_by_the_body_and_cleans_up(durable, body, fn):
    handle = body.start(fn, True)
    durable.drain(replay_each_step=True)

    assert (handle.result(), notes()) == ("stop", ["began", "closed"])


@exports
def test_an_export_goes_on_from_where_it_was_held_at_no_cost(durable, body, fn):
    durable.hold_step("export", after_checkpoints=2)
    handle = body.start(fn)
    durable.drain()
    assert notes() == PAGES[:2]
    with pytest.raises(UsageError, match=r"release_step\('export'\)") as caught:
        handle.result()
    assert "advance" not in str(caught.value)

    durable.hold_step("export", after_checkpoints=1)
    durable.drain()
    assert notes() == PAGES[:3]

    durable.release_step("export")
    durable.drain()
    assert (handle.result(), notes()) == (1, PAGES)


@exports
def test_an_export_is_cancelled_where_it_was_held(durable, body, fn):
    durable.hold_step("export", after_checkpoints=2)
    handle = body.start(fn)
    durable.drain()
    handle.cancel()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, PAGES[:2])


@pytest.mark.parametrize("body", [alone, spawned], ids=["step", "spawn"])
def test_a_running_export_ends_at_the_checkpoint_after_a_cancel(durable, body):
    handle = body.start("export", 1)
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, PAGES[:2])


@exports
def test_after_a_crash_the_next_attempt_has_the_last_checkpoint(durable, body, fn):
    durable.crash_after("export")
    handle = body.start(fn)
    durable.drain()

    assert (handle.result(), notes()) == (1, PAGES)


def test_a_release_does_not_cut_short_the_pause_after_a_failed_body(durable):
    @task(retry=Retry(delay="1h"))
    def body(ctx):
        ctx.spawn("export", int)
        note("ran")
        raise OSError

    durable.hold_step("export")
    body.start()
    durable.drain()
    durable.release_step("export")
    durable.drain()
    assert notes() == ["ran"]


def test_plain_steps_take_turns_in_a_fixed_order_outside_their_transactions(durable):
    def work(name):
        for part in "12":
            with transaction.atomic():
                note(f"{name}{part} in")
                assert not current_step().cancelled
                note(f"{name}{part} out")
            current_step().checkpoint(part)

    @task
    def body(ctx):
        ctx.spawn("a", work, "a")
        ctx.spawn("b", work, "b")
        ctx.step("own", work, "own")

    body.start()
    durable.drain()
    order = ["own1", "a1", "b1", "own2", "a2", "b2"]
    assert notes() == [f"{part} {side}" for part in order for side in ("in", "out")]


def in_a_query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(3600)")


def between_queries():
    while True:
        notes()


@pytest.mark.parametrize(
    ("fn", "atomic"), [(stream, False), (in_a_query, False), (between_queries, True)]
)
def test_a_spawned_step_times_out(durable, fn, atomic):
    @task(retry=Retry(attempts=1))
    def body(ctx):
        with pytest.raises(StepFailed) as caught:
            ctx.using(timeout="20ms", atomic=atomic).spawn("slow", fn).result()
        return caught.value.caused_by(StepTimeout)

    handle = body.start()
    durable.drain()
    assert handle.result()


def test_a_step_that_was_left_behind_cannot_use_the_test_s_connection(durable):
    go_on, threads = threading.Event(), []

    def stuck():
        threads.append(threading.current_thread())
        go_on.wait()
        note("too late")

    def wake_it():
        go_on.set()
        threads[0].join()

    @task(retry=Retry(attempts=1))
    def body(ctx):
        with pytest.raises(StepFailed):
            ctx.using(timeout="20ms").spawn("slow", stuck).result()
        ctx.step("wake", wake_it)

    handle = body.start()
    durable.drain()
    assert (handle.status(), notes()) == (Status.SUCCEEDED, [])


def in_a_transaction():
    with transaction.atomic():
        stream()


def checkpoints():
    while True:
        current_step().checkpoint(None)
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("body", "fn"),
    [
        (alone, "stream"),
        (spawned, "checkpoints"),
        (spawned, "in_a_transaction"),
        (awaited, "in_a_query"),
        (awaited, "astream"),
    ],
)
def test_a_step_that_never_ends_fails_the_drain_with_the_fix(durable, body, fn):
    durable.limits.seconds = 0.1
    body.start(fn)
    with pytest.raises(AssertionError, match=r"never comes to rest.*hold_step\('export'\)"):
        durable.drain()
    assert note("still usable")


def test_a_hold_that_is_misused_says_so(db):
    with Durable() as durable:
        with pytest.raises(UsageError, match="'export' is not held"):
            durable.release_step("export")
        with pytest.raises(ValueError, match="after_checkpoints=-1"):
            durable.hold_step("export", after_checkpoints=-1)
        durable.hold_step("export", after_checkpoints=5)
        alone.start("export")
        durable.drain()
        with pytest.raises(AssertionError, match=r"Never reached: hold_step\('export'\)"):
            durable._script.check_all_reached()
