"""Streams while a worker's steps are running, being stopped, or cut off from the database."""

import asyncio
import threading
from contextlib import ExitStack

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from durable_tasks import Event, ExecutionFailed, Status, current_step, emit, task
from durable_tasks.models import Step, StreamBatch, Worker
from tests.side.live import AT_ONCE, ONCE, PATIENCE, ended, result, soon, until_stored
from tests.streams.helpers import counted, stored, story, until_chunks, write
from tests.support.engine.by_hand import take_over
from tests.support.locks import locked
from tests.support.notes import gate as noted_gate
from tests.support.notes import note, notes
from tests.support.proxy import HOST, Proxy
from tests.support.sql import query

pytestmark = pytest.mark.django_db(transaction=True)


class StopPressed(Event):
    pass


@pytest.fixture
def only_other_commits_store(shrink):
    """After a run's first write, no commit is made for its chunks alone."""
    shrink("pause between flushes", 3600)


def one_step(fn, *, spawned=False, **options):
    @task(name="one step", retry=options.pop("retry", ONCE))
    def body(ctx):
        caller = ctx.using(**options)
        return caller.spawn("step", fn).result() if spawned else caller.step("step", fn)

    return body.start()


@pytest.mark.parametrize("atomic", [False, True])
def test_readers_follow_a_step_that_is_still_running(live, atomic):
    first, second = live.gate(), live.gate()

    def answer():
        write("a")
        first()
        write("b")
        second()

    async def follow():
        entries = handle.astream()
        assert (await anext(entries)).value == "a"
        first.open()
        assert (await anext(entries)).value == "b"

    handle = one_step(answer, atomic=atomic)
    live.start()
    async_to_sync(follow)()
    entries = handle.stream()
    assert [next(entries).value, next(entries).value] == ["a", "b"]
    assert handle.status() == Status.RUNNING
    second.open()
    assert list(entries) == []
    assert handle.status() == Status.SUCCEEDED


def test_chunks_are_stored_no_later_than_a_checkpoint_or_an_outcome(live, only_other_commits_store):
    counts = []

    def long_step():
        write(1)
        until_chunks(handle, 1)
        write(2)
        current_step().checkpoint("here")
        counts.append(stored(handle))
        # Too much for the writer that the outcome goes to.
        write("x" * 100_000)

    @task
    def body(ctx):
        ctx.step("plain", long_step)
        counts.append(stored(handle))
        ctx.using(atomic=True).step("atomic", write, 4)
        counts.append(stored(handle))

    handle = body.start()
    live.start()
    result(handle)
    assert counts == [2, 3, 4]


def test_an_atomic_step_writes_under_repeatable_read(live, monkeypatch):
    def answer():
        assert query("SHOW transaction_isolation") == [("repeatable read",)]
        write("a")
        gate()
        write("b")

    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"isolation_level": 3})
    gate, handle = live.gate(), one_step(answer, atomic=True)
    live.start()
    until_chunks(handle, 1)
    gate.open()

    result(handle)
    assert counted(handle.stream()) == ["a", "b"]


def test_a_timed_out_attempt_is_retracted_and_can_write_no_more(live, shrink):
    shrink("rows retracted in a shared batch", 0)
    first, second = live.gate(), live.gate()

    def answer():
        if current_step().attempt == 1:
            write("half")
            first()
        else:
            write("whole")
            first.arrivals[0].write("late")

    @task(retry=AT_ONCE)
    def body(ctx):
        ctx.using(timeout="300ms").spawn("answer", answer).result()
        ctx.step("wait", second)

    handle = body.start()
    live.start()
    second.until_reached().write("last")
    second.open()

    result(handle)
    assert story(handle.stream()) == ["half", ("half",), "whole", "last"]


def test_a_checkpoint_that_is_stored_as_its_attempt_times_out_keeps_its_chunks(live, connect):
    other, attempts = connect(), []
    other.call(query, "SELECT 1")

    def answer():
        step = current_step()
        if step.attempt == 1:
            stack.enter_context(locked(other, handle))
            attempts.append(step)
            write("a")
            step.checkpoint("a")
        elif step.resume_from is None:
            write("a")
        return step.resume_from

    handle = one_step(answer, spawned=True, timeout="500ms", retry=AT_ONCE)
    with ExitStack() as stack:
        live.start()
        soon(lambda: attempts and attempts[0].cancelled)

    resumed_from = result(handle)
    # Going back further than the stored checkpoint would lose "a" after a crash.
    assert resumed_from == "a"
    assert story(handle.stream()) == ["a"]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_what_a_cancelled_step_wrote_stays(live, only_other_commits_store, kind):
    gate, after = live.gate(), live.gate()

    def plain():
        write("a")
        until_chunks(handle, 1)
        write("b")
        gate()

    async def awaited():
        write("a")
        await sync_to_async(until_chunks)(handle, 1)
        write("b")
        await gate.awaited()

    @task
    def body(ctx):
        stop = ctx.subscribe("stop", StopPressed)
        model = ctx.spawn("model", plain if kind == "plain" else awaited)
        stop.wait()
        model.cancel()
        ctx.step("after", after)

    handle = body.start()
    live.start()
    step = gate.until_reached()
    emit(StopPressed())
    until_stored(handle, "model", "failed")
    assert stored(handle) == 2
    step.write("late")
    after.open()

    result(handle)
    assert story(handle.stream()) == ["a", "b"]


def test_a_step_that_is_handed_back_goes_on_from_its_checkpoint(live):
    gate = live.gate()

    def answer():
        step = current_step()
        if step.resume_from is None:
            write("a")
            gate()
            try:
                step.checkpoint(1)
            finally:
                write("unfinished")
        write("b")

    handle = one_step(answer)
    worker = live.start()
    gate.until_reached()
    live.begin_to_stop(worker)
    gate.open()
    live.stop(worker)
    live.start()

    result(handle)
    assert story(handle.stream()) == ["a", "unfinished", ("unfinished",), "b"]


def test_a_worker_that_was_taken_for_dead_is_fenced(live):
    first, second = live.gate(), live.gate()

    def answer():
        write(len(first.arrivals))
        return second() if first.arrivals else first()

    handle = one_step(answer)
    live.start()
    stale = first.until_reached()
    until_chunks(handle, 1)
    taken = Worker.objects.get().id
    live.start()
    query("UPDATE durable_tasks_execution SET claim = 1")
    stale.write("late")
    soon(lambda: stale.cancelled)
    take_over(taken)
    second.until_reached()
    first.open()
    second.open()

    result(handle)
    assert story(handle.stream()) == [0, (0,), 1]


def half_an_answer():
    if not notes():
        write("half")
        noted_gate("answer")


@task
def killed(ctx):
    ctx.step("answer", half_an_answer)


def test_a_killed_worker_s_chunks_are_retracted_though_nothing_was_recorded(start_worker):
    handle, worker = killed.start(), start_worker()
    until_chunks(handle, 1)
    worker.destroy()
    assert not Step.objects.exists()
    note("fixed")
    take_over(Worker.objects.get().id)
    call_command("run_durable_worker", "--burst", "--concurrency", "1")

    assert story(handle.stream()) == ["half", ("half",)]


def test_a_commit_whose_answer_is_lost_stores_its_chunks_once(live, monkeypatch):
    connection.ensure_connection()
    server = connection.connection.info
    if server.host not in (HOST, "localhost"):
        pytest.skip("The proxy reaches only a server on the loopback address.")

    def answer():
        lost = proxy.lose_next_commit_answer("durable_tasks_streambatch")
        write(f"a{current_step().attempt}")
        assert lost.wait(PATIENCE)
        write("b")
        if current_step().attempt == 1:
            raise ValueError

    with Proxy(server.port) as proxy, monkeypatch.context() as patch:
        patch.setitem(connection.settings_dict, "PORT", proxy.port)
        handle = one_step(answer, retry=AT_ONCE)
        worker = live.start()
        result(handle)
        live.stop(worker)

    assert story(handle.stream()) == ["a1", "b", ("a1", "b"), "a2", "b"]


def test_a_plain_step_waits_for_a_slow_database_and_holds_nobody_up(live, connect, shrink):
    shrink("unstored bytes", 1000)
    gate, written = live.gate(), []

    def flood():
        gate()
        for number in range(100):
            write(number)
            written.append(number)

    bystander = task(name="bystander")(lambda ctx: ctx.step("write", write, "free"))
    handle = one_step(flood)
    live.start()
    gate.until_reached()
    with locked(connect(), handle):
        gate.open()
        soon(lambda: len(written) >= 10)
        assert counted(bystander.start().stream()) == ["free"]
        assert len(written) == 10

    assert counted(handle.stream()) == list(range(100))


def test_an_async_step_fails_rather_than_block_the_loop_for_long(live, connect, shrink):
    for name, value in [("unstored bytes", 1), ("unstored bytes on a loop", 1000)]:
        shrink(name, value)
    shrink("patience on a loop", 0.01)
    gate, refused = live.gate(), threading.Event()

    async def flood():
        await gate.awaited()
        try:
            write(*range(100))
        finally:
            refused.set()

    handle = one_step(flood)
    live.start()
    gate.until_reached()
    with locked(connect(), handle):
        gate.open()
        assert refused.wait(PATIENCE)

    ended(handle)
    with pytest.raises(ExecutionFailed, match="BufferError: Cannot write the chunk: the database"):
        handle.result()
    assert counted(handle.stream()) == list(range(10))


def test_steps_side_by_side_keep_their_order_through_both_writers(live):
    def plain(name):
        for number in range(300):
            write([name, number, "x" * (40_000 if number % 50 == 0 else 0)])
            if number % 30 == 0:
                current_step().checkpoint(number)

    async def awaited(name):
        for number in range(300):
            write([name, number, ""])
            await asyncio.sleep(0)

    @task
    def body(ctx):
        for name, fn in enumerate([plain, plain, awaited, awaited]):
            ctx.spawn("step", fn, name)

    handle = body.start()
    live.start()
    values = counted(handle.stream())

    assert values == counted(handle.stream())
    for name in range(4):
        assert [number for by, number, _ in values if by == name] == list(range(300))


def test_chunks_that_the_database_refuses_fail_only_their_execution(live):
    query("ALTER TABLE durable_tasks_streambatch ADD CONSTRAINT refused CHECK (stream <> 'bad')")
    try:
        body = task(name="refused")(lambda ctx, name: ctx.step("write", write, 1, stream=name))
        bad, good = body.start("bad"), body.start("good")
        worker = live.start()
        assert (ended(bad), ended(good)) == (Status.FAILED, Status.SUCCEEDED)
        live.stop(worker)
    finally:
        query("ALTER TABLE durable_tasks_streambatch DROP CONSTRAINT refused")


def test_an_execution_that_does_not_write_causes_no_statement_of_its_own(durable):
    @task
    def quiet(ctx):
        ctx.step("first", lambda: current_step().checkpoint(1))
        ctx.sleep("pause", "1s")
        ctx.spawn("second", int)

    handle = quiet.start()
    with CaptureQueriesContext(connection) as captured:
        durable.advance("1s")

    assert handle.status() == Status.SUCCEEDED
    assert not StreamBatch.objects.exists()
    # Loading a history is the one statement that looks at these tables.
    about_streams = [each["sql"] for each in captured if "durable_tasks_stream" in each["sql"]]
    assert all("durable_tasks_step" in sql for sql in about_streams)
