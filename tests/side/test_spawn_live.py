"""Spawned steps in a worker, held at chosen points while something else happens."""

import asyncio
import threading
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from asgiref.sync import sync_to_async
from django.db import connection
from django.utils import translation

from durable_tasks import (
    Cancelled,
    Middleware,
    PermanentError,
    Retry,
    Status,
    StepCancelled,
    StepFailed,
    WaitTimeout,
    current_step,
    emit,
    task,
)
from durable_tasks.models import Execution, Step
from tests.app.models import Note
from tests.side.live import (
    AT_ONCE,
    LATER,
    PATIENCE,
    double,
    ended,
    fail_once,
    for_ever,
    result,
    soon,
    statuses,
    until_stored,
)
from tests.support.engine.by_hand import take_over
from tests.support.events import Decided, Nudged, Replied
from tests.support.notes import note, notes
from tests.support.sql import query, value


def was_cancelled(step):
    with pytest.raises(StepFailed) as caught:
        step.result()
    return caught.value.caused_by(StepCancelled)


def test_outcomes_are_stored_and_attempts_repeated_while_the_body_is_busy(live):
    busy = threading.Event()

    @task
    def elsewhere(ctx):
        plain = ctx.using(retry=Retry(attempts=2, delay="20ms")).spawn("plain", fail_once)
        awaited = ctx.spawn("async", double, 1)
        assert busy.wait(PATIENCE)
        return plain.result(), awaited.result()

    handle = elsewhere.start()
    live.start()
    until_stored(handle, "plain", "succeeded")
    until_stored(handle, "async", "succeeded")
    busy.set()

    assert result(handle) == ("second", 2)


def test_every_kind_of_wait_settles_while_an_attempt_runs(live, settings):
    settings.DURABLE_TASKS = {"POLL_INTERVAL": "1h"}
    gate, runs = live.gate(), []

    @task
    def child(ctx, number):
        return number

    @task
    def waiting(ctx):
        runs.append(1)
        step, box = ctx.spawn("long", gate), ctx.listen("box", Replied)
        seen = [ctx.wait_for_event("event", Decided).approval, box.wait().text]
        seen.append(ctx.wait_for_any("race", step=step, nudged=Nudged).key)
        seen.append(ctx.wait_for_event("past", Decided.where().since(ctx.created_at)).approval)
        ctx.sleep("sleep", "10ms")
        seen.append(ctx.wait_for_any("late", step=step, timeout="10ms").key)
        seen.append(ctx.wait_for_any("timed", step=step, timer=ctx.timer("timer", "10ms")).key)
        with pytest.raises(WaitTimeout):
            step.result(timeout="10ms")
        seen += [ctx.invoke("child", child, 5), *ctx.map("map", child, [6, 7])]
        ctx.step("through", int)
        return seen, step.result()

    handle = waiting.start()
    live.start()
    until_stored(handle, "event", "open")
    emit(Decided(approval=3))
    soon(Step.objects.filter(key="box", ordinal=-1).exists)
    emit(Replied(text="hello"))
    until_stored(handle, "race", "open")
    emit(Nudged())
    until_stored(handle, "through", "succeeded")
    assert handle.status() == Status.RUNNING
    gate.open()

    assert result(handle) == ([3, "hello", "nudged", 3, "timeout", "timer", 5, 6, 7], 1)
    assert (len(runs), len(gate.arrivals)) == (1, 1)


def test_it_suspends_once_only_a_pause_is_left_and_an_event_still_wakes_it(live):
    gate = live.gate()

    @task
    def pausing(ctx):
        step = ctx.using(retry=LATER).spawn("flaky", lambda: (gate(), fail_once()))
        winner = ctx.wait_for_any("race", step=step, decided=Decided)
        step.cancel()
        return winner.key

    handle = pausing.start()
    live.start()
    until_stored(handle, "race", "open")
    assert handle.status() == Status.RUNNING
    gate.open()
    soon(lambda: handle.status() == Status.WAITING)
    emit(Decided())

    assert (result(handle), len(gate.arrivals)) == ("decided", 1)


def test_steps_that_meet_events_give_one_winner_each_and_lose_none(live):
    """Each step sends the event that it races, so the two arrive as close as they can."""
    seen_by_run = []

    @task
    def contested(ctx, number):
        box, winners, events = ctx.listen("box", Replied.where(approval=number)), [], []
        for turn in range(5):
            sending = ctx.using(atomic=turn % 2 == 0)
            step = sending.spawn("send", send, number, str(turn))
            winner = ctx.wait_for_any("race", step=step, box=box)
            winners.append(winner.key)
            events.append((winner.event if winner.key == "box" else box.wait()).text)
            step.result()
        seen_by_run.append((number, *winners))
        ctx.sleep("replay", "10ms")
        return (number, *winners), events

    def send(number, text):
        note(f"{number} {text}")
        emit(Replied(approval=number, text=text))

    handles = [contested.start(number) for number in range(6)]
    live.start(4)
    results = [result(handle) for handle in handles]

    assert [events for _, events in results] == [list("01234")] * 6
    assert set(seen_by_run) == {winners for winners, _ in results}
    assert len(notes()) == len(set(notes())) == 30


def test_a_cancel_stops_an_async_step_tells_a_plain_one_and_rolls_an_atomic_one_back(live):
    gate, unwound = live.gate(), []

    async def awaiting():
        try:
            await gate.awaited()
        except asyncio.CancelledError:
            unwound.append(current_step().key)
            raise

    async def writing():
        await Note.objects.acreate(text="async write")
        await awaiting()

    @task
    def stopping(ctx):
        steps = [
            ctx.spawn("async", awaiting),
            ctx.spawn("wrapped", lambda: awaiting()),
            ctx.using(atomic=True).spawn("async atomic", writing),
            ctx.spawn("plain", gate),
            ctx.using(atomic=True).spawn("atomic", lambda: (note("write"), gate())),
        ]
        ctx.wait_for_event("stop", Decided)
        for step in steps:
            step.cancel()
        return [was_cancelled(step) for step in steps]

    handle = stopping.start()
    worker = live.start(4)
    gate.until_reached(5)
    until_stored(handle, "stop", "open")
    assert not any(step.cancelled for step in gate.arrivals)
    emit(Decided())

    # The body does not wait for the plain functions.
    assert result(handle) == [True] * 5
    soon(lambda: sorted(unwound) == ["async", "async atomic", "wrapped"])
    assert all(step.cancelled for step in gate.arrivals)
    gate.open()
    assert live.stop(worker)
    assert notes() == []
    assert set(Step.objects.filter(kind="step").values_list("status", "result")) == {
        ("failed", None)
    }


def test_a_step_that_is_cancelled_while_it_queues_never_runs(live):
    gate = live.gate()

    @task
    def queueing(ctx):
        ctx.spawn("first", gate)
        second = ctx.spawn("second", note, "ran")
        ctx.wait_for_event("stop", Decided)
        second.cancel()
        ctx.spawn("third", note, "third")

    handle = queueing.start()
    live.start(1)
    gate.until_reached()
    until_stored(handle, "stop", "open")
    emit(Decided())
    until_stored(handle, "third", "open")
    gate.open()

    assert (result(handle), notes()) == (None, ["third"])


def test_a_cancel_of_the_execution_spares_only_a_running_step_of_a_shield(live):
    gate = live.gate()

    @task
    def two(ctx):
        plain = ctx.spawn("plain", gate)
        ctx.spawn("async", for_ever)
        with ctx.shield():
            ctx.spawn("shielded", gate)
        try:
            plain.result()
        except Cancelled:
            ctx.step("undo", note, "undo")
            raise

    handle = two.start()
    live.start()
    gate.until_reached(2)
    handle.cancel()
    until_stored(handle, "undo", "succeeded")
    assert {step.key: step.cancelled for step in gate.arrivals} == {
        "plain": True,
        "shielded": False,
    }
    assert handle.status() == Status.RUNNING
    gate.open()

    assert ended(handle) == Status.CANCELLED
    ends = statuses(handle)
    assert (ends["plain"], ends["async"], ends["shielded"]) == ("failed", "failed", "succeeded")


def test_when_the_body_fails_its_running_attempts_finish_and_are_stored(live):
    gate, is_broken, has_raised = live.gate(), [True], threading.Event()

    @task
    def failing(ctx):
        steps = ctx.spawn("plain", gate), ctx.spawn("async", gate.awaited)
        gate.until_reached(2)
        if is_broken:
            has_raised.set()
            raise PermanentError
        return [step.result() for step in steps]

    handle = failing.start()
    live.start()
    assert has_raised.wait(PATIENCE)
    assert handle.status() == Status.RUNNING
    gate.open()

    assert ended(handle) == Status.FAILED
    assert statuses(handle) == {"plain": "succeeded", "async": "succeeded"}
    is_broken.clear()
    handle.retry()
    assert (result(handle), len(gate.arrivals)) == ([1, 1], 2)


def test_a_cancel_stops_the_steps_that_a_failed_body_has_left_running(live):
    gate, has_raised = live.gate(), threading.Event()

    @task
    def failing(ctx):
        ctx.spawn("async", gate.awaited)
        gate.until_reached()
        has_raised.set()
        raise PermanentError

    handle = failing.start()
    live.start()
    assert has_raised.wait(PATIENCE)
    assert handle.cancel()

    assert ended(handle) in (Status.FAILED, Status.CANCELLED)


def test_a_worker_that_stops_stores_the_running_steps_and_begins_no_more(live):
    gate = live.gate()

    @task
    def interrupted(ctx):
        steps = {"running": gate, "async": gate.awaited, "queued": gate}
        ends = ctx.wait_for_all("all", **{key: ctx.spawn(key, fn) for key, fn in steps.items()})
        return [end.result() for end in ends.values()]

    handle = interrupted.start()
    worker = live.start(1)
    gate.until_reached(2)
    live.begin_to_stop(worker)
    gate.open()
    assert live.stop(worker)
    assert (handle.status(), len(gate.arrivals)) == (Status.PENDING, 2)
    live.start(1)

    assert (result(handle), len(gate.arrivals)) == ([1, 1, 1], 3)


def test_after_a_takeover_the_first_run_is_told_and_stores_nothing(live):
    old, new = live.gate(), live.gate()

    def work():
        is_first = not old.arrivals
        (old if is_first else new)()
        return note("old" if is_first else "new")

    @task
    def taken(ctx):
        done = ctx.spawn("done", note, "done")
        done.result()
        return ctx.spawn("work", work).result()

    handle = taken.start()
    first = live.start()
    step = old.until_reached()
    take_over(Execution.objects.get().worker_id)
    soon(lambda: step.cancelled)
    live.begin_to_stop(first)
    live.start()
    new.until_reached()
    old.open()
    live.stop(first)
    assert statuses(handle)["work"] == "open"
    new.open()

    assert (result(handle), notes()) == ("new", ["done", "old", "new"])


# Threads


def test_with_one_thread_bodies_that_wait_for_their_steps_do_not_starve_them(live):
    @task
    def waiting(ctx, number):
        steps = [ctx.spawn("plain", int, number), ctx.spawn("async", double, number)]
        steps.append(ctx.spawn("orm", Note.objects.acount))
        return [ctx.using(timeout="1m").step("timed", int, number), *(x.result() for x in steps)]

    handles = [waiting.start(number) for number in range(4)]
    live.start(1)

    assert [result(handle) for handle in handles] == [[n, n, 2 * n, 0] for n in range(4)]


def test_a_step_with_a_timeout_does_not_queue_behind_the_steps_that_its_body_spawned(live):
    gate = live.gate()

    @task
    def keeping_alive(ctx):
        keep_alive = ctx.spawn("keep alive", gate)
        gate.until_reached()
        done = ctx.using(timeout="1m").step("work", int, 7)
        keep_alive.cancel()
        return done

    handle = keeping_alive.start()
    live.start(1)

    assert result(handle) == 7


def test_plain_steps_have_as_many_threads_as_the_concurrency(live):
    together, threads = threading.Barrier(3), set()

    def meet():
        threads.add(threading.current_thread())
        together.wait(PATIENCE)

    @task(retry=Retry(attempts=1))
    def nine(ctx):
        threads.add(threading.current_thread())
        for _ in range(9):
            ctx.spawn("meet", meet)

    handle = nine.start()
    live.start(3)

    assert (result(handle), len(threads)) == (None, 1 + 3)


def test_a_thousand_async_steps_run_at_once_with_no_thread_and_the_rest_queue(live):
    opened, loops, running, counts = asyncio.Event(), set(), set(), []

    async def hold(number):
        loops.add(asyncio.get_running_loop())
        running.add(number)
        counts.append(len(running))
        await opened.wait()
        running.remove(number)
        return number

    @task
    def many(ctx):
        steps = [ctx.spawn("hold", hold, number) for number in range(1010)]
        ctx.now("all spawned")
        return sum(step.result() for step in steps)

    handle = many.start()
    before = threading.active_count()
    live.start(1)
    until_stored(handle, "all spawned", "succeeded")
    soon(lambda: len(running) >= 1000)
    threads = threading.active_count() - before
    loops.pop().call_soon_threadsafe(opened.set)

    assert (result(handle), max(counts)) == (sum(range(1010)), 1000)
    assert threads < 20


def test_a_step_leaves_nothing_on_its_threads_connection_which_closes_with_the_worker(live):
    def spoil():
        query("SET lock_timeout = '77s'")
        return value("SELECT pg_backend_pid()")

    def leave_open():
        connection.set_autocommit(False)
        note("uncommitted")

    @task(retry=Retry(attempts=1))
    def untidy(ctx):
        pid = ctx.spawn("spoil", spoil).result()
        setting = ctx.spawn("look", value, "SHOW lock_timeout").result()
        with pytest.raises(StepFailed, match="left a transaction open"):
            ctx.spawn("open", leave_open).result()
        return setting, [pid, ctx.spawn("spoil", spoil).result()]

    handle = untidy.start()
    worker = live.start(1)
    setting, pids = result(handle)
    live.stop(worker)

    assert (setting, notes()) == (value("SHOW lock_timeout"), [])
    soon(lambda: not query("SELECT 1 FROM pg_stat_activity WHERE pid = ANY(%s)", pids))


# Middleware and context variables

mood = ContextVar("mood", default=None)
wrapped = ContextVar("wrapped", default=None)
on_this_thread = threading.local()


class Tenant(Middleware):
    """As one that sets a schema on the thread's connection."""

    def capture(self):
        return {"tenant": "acme"}

    @contextmanager
    def around(self, execution, captured):
        on_this_thread.tenant = captured["tenant"]
        try:
            yield
        finally:
            on_this_thread.tenant = None

    @contextmanager
    def around_step(self, execution, step):
        wrapped.set(step.key)
        yield


def test_middleware_and_context_variables_reach_a_step_as_they_were_at_the_spawn(live, settings):
    settings.DURABLE_TASKS = {"MIDDLEWARE": [f"{__name__}.Tenant"]}

    def look():
        seen = on_this_thread.tenant, wrapped.get(), mood.get(), translation.get_language()
        mood.set("the step's")
        return seen

    async def look_async():
        return await sync_to_async(look)()

    @task(retry=AT_ONCE)
    def surrounded(ctx):
        mood.set("calm")
        with translation.override("de"):
            steps = [ctx.spawn("plain", look), ctx.spawn("async", look_async)]
            steps.append(ctx.spawn("again", lambda: (look(), fail_once())[0]))
        mood.set("changed")
        return [step.result() for step in steps], mood.get()

    handle = surrounded.start()
    live.start()

    seen = [("acme", key, "calm", "de") for key in ("plain", "async", "again")]
    assert result(handle) == (seen, "changed")
