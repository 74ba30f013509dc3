"""Traces and signals of calls that overlap."""

import asyncio
import logging
import threading
from collections import Counter
from contextlib import suppress

import pytest
from django.core.management import call_command
from opentelemetry.trace import StatusCode

from durable_tasks import Retry, Status, StepFailed, current_step, emit, signals, task
from tests.side.conftest import settle  # noqa: F401
from tests.support.events import Decided, Replied
from tests.support.waiting import until

ONCE = Retry(attempts=1)
in_a_worker = pytest.mark.django_db(transaction=True)


def work(concurrency=2):
    call_command("run_durable_worker", "--burst", "--concurrency", str(concurrency))


def runs(telemetry):
    return [span for span in telemetry.spans.get_finished_spans() if span.name.startswith("run ")]


def how(span):
    """Its error, or else its outcome."""
    if span.status.status_code is StatusCode.ERROR:
        return f"error: {span.status.description}"
    return span.attributes.get("durable_tasks.outcome")


async def for_ever(began=None):
    if began:
        began.set()
    await asyncio.Event().wait()


async def when(flag):
    await asyncio.to_thread(flag.wait, 30)


@in_a_worker
@pytest.mark.parametrize("body", ["spawning", "gathering"])
def test_steps_side_by_side_are_overlapping_children_of_the_run(telemetry, body):
    together, tracer = threading.Barrier(3, timeout=30), telemetry.provider.get_tracer("own")

    def plain():
        with tracer.start_as_current_span("inside"):
            together.wait()

    async def asynchronous():
        with tracer.start_as_current_span("inside"):
            await asyncio.to_thread(together.wait)

    def spawning(ctx):
        for fn in (plain, plain, asynchronous):
            ctx.spawn("same", fn)

    async def gathering(ctx):
        await asyncio.gather(*(ctx.step("same", fn) for fn in (plain, plain, asynchronous)))

    handle = task(locals()[body]).start()
    work()

    (run,), steps = runs(telemetry), telemetry.named("step same")
    assert handle.status() == Status.SUCCEEDED
    assert [(span.parent.span_id, how(span)) for span in steps] == [(run.context.span_id, None)] * 3
    assert max(span.start_time for span in steps) < min(span.end_time for span in steps)
    assert max(span.end_time for span in steps) <= run.end_time
    parents = {span.parent.span_id for span in telemetry.named("inside")}
    assert parents == {span.context.span_id for span in steps}


@in_a_worker
def test_a_side_step_that_hangs_ends_neither_its_namesake_nor_the_run(telemetry):
    hangs, release, finish = threading.Event(), threading.Event(), threading.Event()

    def hang():
        hangs.set()
        release.wait(30)

    @task(retry=ONCE)
    def body(ctx):
        late = ctx.using(timeout="200ms").spawn("same", hang)
        hangs.wait(30)
        namesake = ctx.spawn("same", when, finish)
        with suppress(StepFailed):
            late.result()
        ended = [how(span) for span in telemetry.spans.get_finished_spans()[1:]]
        finish.set()
        release.set()
        namesake.result()
        return ended

    handle = body.start()
    work()

    assert handle.result(0) == ["error: StepTimeout"]
    assert [how(span) for span in telemetry.named("step same")] == ["error: StepTimeout", None]
    assert [how(span) for span in runs(telemetry)] == [None]


@in_a_worker
def test_an_async_step_is_an_error_if_it_times_out_and_not_if_it_is_cancelled(telemetry):
    began, has_hung = threading.Event(), threading.Event()

    async def hang_once():
        if not has_hung.is_set():
            await for_ever(has_hung)

    # On a busy machine, an attempt may time out before it has begun.
    @task(retry=Retry(attempts=100, delay=0))
    async def body(ctx):
        loser = await ctx.spawn("cancelled", for_ever, began)
        await ctx.step("until-it-runs", when, began)
        await ctx.using(timeout="50ms").step("late", hang_once)
        await loser.cancel()

    body.start()
    work()

    assert {how(span) for span in until(lambda: telemetry.named("step cancelled"))} == {"cancelled"}
    assert how(telemetry.named("step late")[0]) == "error: StepTimeout"


@in_a_worker
def test_a_plain_step_that_is_cancelled_is_no_error_whatever_it_then_raises(telemetry):
    began = threading.Event()

    def grumble():
        began.set()
        until(lambda: current_step().cancelled)
        raise ConnectionError

    @task
    def body(ctx):
        step = ctx.spawn("grumble", grumble)
        ctx.step("until-it-runs", began.wait, 30)
        step.cancel()

    body.start()
    work()

    assert [how(span) for span in until(lambda: telemetry.named("step grumble"))] == ["cancelled"]


def test_an_attempt_that_ends_at_a_checkpoint_is_no_error(durable, telemetry):
    def export():
        handle.cancel()
        current_step().checkpoint(1)

    @task
    def body(ctx):
        ctx.step("export", export)

    handle = body.start()
    durable.drain()

    assert handle.status() == Status.CANCELLED
    assert [how(span) for span in telemetry.named("step export")] == ["stopped"]
    assert how(runs(telemetry)[-1]) == "cancelled"


def test_suspending_or_being_cancelled_in_a_task_group_is_no_error(durable, telemetry):
    @task
    async def body(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.sleep("nap", "1h"))
            group.create_task(ctx.wait_for_event("bell", Decided))

    handle = body.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    assert [how(span) for span in runs(telemetry)] == ["suspended", "cancelled"]


@in_a_worker
def test_a_body_that_moves_between_threads_keeps_its_spans(telemetry, caplog):
    threads, tracer = set(), telemetry.provider.get_tracer("own")

    @task
    async def body(ctx):
        with tracer.start_as_current_span("own"):
            for _ in range(3):
                threads.add(threading.current_thread())
                await ctx.step("pause", asyncio.sleep, 0.02)
            await ctx.sleep("nap", "1h")

    body.start()
    work()

    (run,), (own,) = runs(telemetry), telemetry.named("own")
    assert len(threads) > 1
    assert (how(run), own.parent.span_id) == ("suspended", run.context.span_id)
    parents = [span.parent.span_id for span in telemetry.named("step pause")]
    assert parents == [own.context.span_id] * 3
    assert [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("body", ["spawning", "gathering"])
def test_each_attempt_and_wait_is_announced_once(settle, telemetry, body):  # noqa: F811
    heard = Counter()

    def hear(key, status=None, attempt=None, winner=None, **_):
        heard[key, status or winner, attempt] += 1

    def flaky():
        return 1 // (current_step().attempt - 1)

    def spawning(ctx):
        first, second = ctx.spawn("flaky", flaky), ctx.spawn("async", asyncio.sleep, 0)
        loser = ctx.spawn("loser", for_ever)
        ctx.wait_for_any("step", first=first, loser=loser)
        loser.cancel()
        second.result()
        ctx.wait_for_any("event", decided=Decided)
        ctx.wait_for_event("reply", Replied)

    async def gathering(ctx):
        async def race():
            first, loser = await ctx.spawn("flaky", flaky), await ctx.spawn("loser", for_ever)
            await ctx.wait_for_any("step", first=first, loser=loser)
            await loser.cancel()

        await asyncio.gather(
            race(),
            ctx.step("async", asyncio.sleep, 0),
            ctx.wait_for_any("event", decided=Decided),
            ctx.wait_for_event("reply", Replied),
        )

    signals.step_finished.connect(hear)
    signals.race_settled.connect(hear)
    handle = task(retry=Retry(delay=0))(locals()[body]).start()
    for event in (Decided(), Replied()):
        settle()
        emit(event)
    settle()

    assert handle.status() == Status.SUCCEEDED
    assert heard == {
        ("flaky", "failed", 1): 1,
        ("flaky", "succeeded", 2): 1,
        ("async", "succeeded", 1): 1,
        ("step", "first", None): 1,
        ("event", "decided", None): 1,
    }
    waits = ("race step", "race event", "wait reply")
    assert [len(telemetry.named(name)) for name in waits] == [1, 1, 1]
