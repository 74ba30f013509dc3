"""`.cancelled`, `.checkpoint` and `.resume_from`."""

import asyncio
import threading
from contextlib import suppress

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from durable_tasks import (
    Cancelled,
    ExecutionFailed,
    Limit,
    PermanentError,
    Retry,
    Status,
    current_step,
    emit,
    task,
)
from durable_tasks.models import Execution, Step
from tests.side.live import (
    AT_ONCE,
    ONCE,
    ended,
    for_ever,
    result,
    soon,
    statuses,
    until_stored,
)
from tests.support.engine.by_hand import claim_ready, take_over
from tests.support.events import Decided
from tests.support.notes import note, notes


def step(ctx, *call):
    return ctx.step(*call)


def spawn(ctx, *call):
    return ctx.spawn(*call).result()


either_way = pytest.mark.parametrize("run", [step, spawn])


def test_an_attempt_resumes_from_the_last_checkpoint_of_any_earlier_one(settle):
    def plain():
        info = current_step()
        if info.attempt == 1:
            info.checkpoint("first")
            info.checkpoint({"page": (1, 2)})
        return conclude(info)

    async def awaited():
        info = current_step()
        if info.attempt == 1:
            await info.acheckpoint("first")
            await info.acheckpoint({"page": (1, 2)})
        return conclude(info)

    def conclude(info):
        seen.setdefault(info.idempotency_key, []).append(info.resume_from)
        if info.attempt < 3:
            raise OSError
        return info.execution_id

    seen = {}

    @task(retry=Retry(attempts=3, delay=0))
    def export(ctx):
        ids = {run(ctx, "export", fn) for run in (step, spawn) for fn in (plain, awaited)}
        return ids == {ctx.execution_id}

    handle = export.start()
    settle()

    assert handle.result(0) is True
    assert list(seen.values()) == [[None, {"page": (1, 2)}, {"page": (1, 2)}]] * 4
    # A result makes its checkpoint needless.
    assert set(Step.objects.values_list("detail", flat=True)) == {None}


@either_way
def test_a_checkpoint_outlives_a_crash_and_a_retry_but_not_continue_as_new(db, durable, run):
    seen = []

    def export():
        info = current_step()
        seen.append(info.resume_from)
        info.checkpoint(len(seen))
        if len(seen) == 2:
            raise PermanentError

    @task
    def exporting(ctx, again):
        run(ctx, "export", export)
        if again:
            ctx.continue_as_new(False)

    handle = exporting.start(True)
    durable.crash_after("export")
    durable.drain()
    handle.retry()
    durable.drain()

    assert (handle.status(), seen) == (Status.SUCCEEDED, [None, 1, 2, None])


async def blocking_checkpoint():
    current_step().checkpoint(1)


@either_way
@pytest.mark.parametrize(
    ("options", "fn", "complaint"),
    [
        ({"atomic": True}, lambda: current_step().checkpoint(1), "UsageError.*atomic step 'long'"),
        ({}, blocking_checkpoint, "UsageError.*acheckpoint"),
        ({}, lambda: current_step().checkpoint(object()), "SerializationError.*the checkpoint"),
        ({}, lambda: current_step().checkpoint("x" * 2000), "the checkpoint.*MAX_VALUE_BYTES"),
    ],
    ids=["atomic", "on the loop", "not storable", "too large"],
)
def test_a_checkpoint_is_refused(db, durable, settings, run, options, fn, complaint):
    settings.DURABLE_TASKS = {"MAX_VALUE_BYTES": 1000}

    @task(retry=ONCE)
    def refused(ctx):
        run(ctx.using(**options), "long", fn)

    handle = refused.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=complaint):
        handle.result(0)
    assert Step.objects.get().detail is None


def test_a_checkpoint_as_large_as_a_value_may_be_comes_back(live):
    page = "é" * 1_000_000

    def export():
        if (info := current_step()).attempt == 1:
            info.checkpoint(page)
            raise OSError
        return info.resume_from == page

    @task(retry=AT_ONCE)
    def exporting(ctx):
        return ctx.step("export", export)

    handle = exporting.start()
    live.start()

    assert result(handle) is True


def test_a_checkpoint_is_refused_inside_a_transaction(settle):
    """If it ended the attempt, the page would roll back and the next attempt would skip it."""

    def export():
        with transaction.atomic():
            note("page")
            current_step().checkpoint("next page")

    @task(retry=ONCE)
    def exporting(ctx):
        ctx.step("export", export)

    handle = exporting.start()
    settle()

    with pytest.raises(ExecutionFailed, match=r"UsageError.*transaction\.atomic"):
        handle.result(0)
    assert Step.objects.get().detail is None


# Cancels


def test_cancel_during_a_slow_last_step(live):
    gate = live.gate()

    def unaware():
        gate()
        return note("finished")

    def checking():
        gate()
        soon(lambda: current_step().cancelled)
        return "half of it"

    def checkpointing():
        gate()
        with suppress(Exception):
            current_step().checkpoint("page")
        note("went on")

    functions = {fn.__name__: fn for fn in (unaware, checking, checkpointing)}

    @task
    def slow(ctx, name):
        return ctx.step("last", functions[name])

    handles = {name: slow.start(name) for name in functions}
    live.start(3)
    gate.until_reached(3)
    assert all(handle.cancel() for handle in handles.values())
    gate.open()

    assert {name: (ended(x), statuses(x)["last"]) for name, x in handles.items()} == {
        "unaware": (Status.SUCCEEDED, "succeeded"),
        "checking": (Status.CANCELLED, "succeeded"),
        "checkpointing": (Status.CANCELLED, "cancelled"),
    }
    assert notes() == ["finished"]


@either_way
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
def test_a_checkpoint_ends_a_cancelled_step_and_the_compensation_is_not_cancelled(
    settle, run, is_async
):
    def export():
        handle.cancel()
        current_step().checkpoint("page")
        note("went on")

    async def export_async():
        await handle.acancel()
        await current_step().acheckpoint("page")
        await asyncio.Event().wait()

    def undo():
        current_step().checkpoint("page")
        note(f"undone, cancelled={current_step().cancelled}")

    @task
    def exporting(ctx):
        try:
            run(ctx, "export", export_async if is_async else export)
        except Cancelled:
            run(ctx, "undo", undo)
            raise

    handle = exporting.start()
    settle()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone, cancelled=False"])


@either_way
def test_a_shielded_step_is_not_told_of_a_cancel(db, durable, run):
    def export():
        handle.cancel()
        current_step().checkpoint("page")
        note(f"cancelled={current_step().cancelled}")

    @task
    def exporting(ctx):
        with ctx.shield():
            run(ctx, "export", export)
        ctx.step("never", note, "never")

    handle = exporting.start()
    durable.drain()

    assert (handle.status(), notes()) == (Status.CANCELLED, ["cancelled=False"])


@either_way
def test_an_execution_never_succeeds_on_the_result_of_a_step_that_stopped_early(settle, run):
    def export():
        handle.cancel()
        soon(lambda: current_step().cancelled)
        return "half of it"

    @task
    def exporting(ctx):
        return run(ctx, "export", export)

    handle = exporting.start()
    settle()

    assert handle.status() == Status.CANCELLED


def test_cancelled_needs_no_query_and_no_notification(live, settings):
    settings.DURABLE_TASKS = {"LISTEN": False, "POLL_INTERVAL": "1h"}
    gate = live.gate()

    def watch():
        gate()
        with CaptureQueriesContext(connection) as queries:
            soon(lambda: current_step().cancelled)
        note(f"{len(queries)} queries")

    @task
    def watching(ctx):
        ctx.step("watch", watch)

    handle = watching.start()
    live.start()
    gate.open()
    gate.until_reached()
    # As from another process: `cancel()` would tell the worker in this one directly.
    Execution.objects.update(cancellation="requested")

    assert (ended(handle), notes()) == (Status.CANCELLED, ["0 queries"])


def test_a_checkpoint_after_handle_cancel_ends_the_attempt_and_stores_nothing(live):
    gate = live.gate()

    def export():
        current_step().checkpoint("before")
        gate()
        current_step().checkpoint("after")
        note("went on")

    @task
    def stopping(ctx):
        running = ctx.spawn("export", export)
        ctx.wait_for_event("stop", Decided)
        running.cancel()
        ctx.spawn("next on the thread", int)

    handle = stopping.start()
    live.start(1)
    gate.until_reached()
    until_stored(handle, "stop", "open")
    emit(Decided())
    until_stored(handle, "export", "failed")
    gate.open()

    assert (result(handle), notes()) == (None, [])
    assert "before" in Step.objects.get(key="export", kind="step").detail


# Attempts that are over


@either_way
def test_a_timed_out_attempt_is_told_and_its_checkpoint_does_not_replace_a_later_one(live, run):
    """Under `Limit(1)`, too, it overlaps with the next attempt unless it checks."""
    first, is_over = live.gate(), threading.Event()

    def export():
        info = current_step()
        if info.attempt == 1:
            try:
                first()
                note(f"cancelled={info.cancelled}")
                info.checkpoint("stale")
                note("went on")
            finally:
                is_over.set()
        if info.resume_from is None:
            info.checkpoint("later")
        first.open()
        soon(is_over.is_set)
        if info.resume_from is None:
            raise OSError
        return info.resume_from

    # On a busy machine the later attempts may time out too.
    @task(concurrency=Limit(1), retry=Retry(attempts=50, delay=0))
    def exporting(ctx):
        return run(ctx.using(timeout="200ms"), "export", export)

    handle = exporting.start()
    live.start(1)

    assert (result(handle), notes()) == ("later", ["cancelled=True"])


@either_way
def test_what_an_attempt_left_behind_cannot_store_a_checkpoint(db, durable, run):
    """Nothing has told this one that it is over, so only the database can refuse it."""
    attempts = []

    def export():
        attempts.append(info := current_step())
        if info.attempt == 2:
            info.checkpoint("later")
            with pytest.raises(BaseException, match=r"^$"):
                attempts[0].checkpoint("stale")
        if info.attempt < 3:
            raise OSError
        return info.resume_from

    @task(retry=Retry(attempts=3, delay=0))
    def exporting(ctx):
        return run(ctx, "export", export)

    handle = exporting.start()
    durable.drain()

    assert handle.result(0) == "later"


@either_way
def test_an_attempt_that_lost_its_claim_is_told_and_stores_no_checkpoint(live, run):
    old, new = live.gate(), live.gate()

    def export():
        info = current_step()
        if info.resume_from is None:
            info.checkpoint("first")
            old()
            info.checkpoint("stale")
            note("went on")
        new()
        return info.resume_from

    @task(retry=ONCE)
    def exporting(ctx):
        return run(ctx, "export", export)

    handle = exporting.start()
    first = live.start(1)
    info = old.until_reached()
    take_over(Execution.objects.get().worker_id)
    soon(lambda: info.cancelled)
    live.begin_to_stop(first)
    live.start(1)
    new.until_reached()
    old.open()
    live.stop(first)
    assert "first" in Step.objects.get().detail
    new.open()

    assert (result(handle), notes()) == ("first", [])


def test_a_forced_cancel_tells_a_plain_step_and_stops_a_spawned_async_one(live):
    gate, stopped = live.gate(), threading.Event()

    async def awaiting():
        try:
            await gate.awaited()
        finally:
            stopped.set()

    @task
    def forced(ctx):
        ctx.spawn("async", awaiting)
        ctx.spawn("plain", gate).result()

    handle = forced.start()
    live.start()
    gate.until_reached(2)
    handle.cancel(force=True)

    soon(lambda: stopped.is_set() and all(info.cancelled for info in gate.arrivals))
    assert handle.status() == Status.CANCELLED


@pytest.mark.parametrize("options", [{}, {"timeout": "1m"}], ids=["own thread", "side thread"])
def test_beside_spawned_steps_a_cancel_still_ends_a_step_only_at_a_checkpoint(live, options):
    gate = live.gate()

    def export(checkpoints):
        gate()
        if checkpoints:
            current_step().checkpoint("page")

    @task
    def exporting(ctx, checkpoints):
        ctx.spawn("beside", for_ever)
        ctx.using(**options).step("export", export, checkpoints)

    checking, unaware = exporting.start(True), exporting.start(False)
    live.start()
    gate.until_reached(2)
    for handle in (checking, unaware):
        handle.cancel()
    soon(lambda: all(info.cancelled for info in gate.arrivals))
    gate.open()

    assert (ended(checking), ended(unaware)) == (Status.CANCELLED, Status.CANCELLED)
    assert statuses(checking) == {"beside": "failed", "export": "cancelled"}
    assert statuses(unaware) == {"beside": "failed", "export": "succeeded"}


def test_a_checkpoint_is_progress_after_which_earlier_crashes_do_not_count(db, durable):
    def export():
        before = Execution.objects.get().crashes
        current_step().checkpoint("page")
        return before, Execution.objects.get().crashes

    @task
    def exporting(ctx):
        return ctx.step("export", export)

    handle = exporting.start()
    claim_ready(exporting)
    take_over(Execution.objects.get().worker_id)
    durable.advance("1h")

    assert handle.result(0) == (1, 0)
