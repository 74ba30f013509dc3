"""What is written arrives, once and in order. Each `settle` test runs in the kit and a worker."""

import asyncio
from datetime import date
from decimal import Decimal

import pytest
from django.db import transaction

from durable_tasks import (
    Chunk,
    ExecutionFailed,
    PermanentError,
    Retry,
    SerializationError,
    Status,
    UsageError,
    current_step,
    task,
)
from durable_tasks.models import StreamBatch
from tests.side.live import AT_ONCE, ONCE
from tests.streams.helpers import awrite, counted, story, write
from tests.support.notes import note, notes

VALUES = ["a\nb", "", None, "\0\ud800 é", {"$tuple": 1}, (1, Decimal("2.50")), date(2030, 1, 2)]


def fail_first(*values):
    attempt = current_step().attempt
    write(*(f"{value}{attempt}" for value in values))
    if attempt == 1:
        raise ValueError


async def afail_first(*values):
    fail_first(*values)


@task(retry=AT_ONCE)
def every_kind(ctx, fails):
    plain, awaited = (fail_first, afail_first) if fails else (write, awrite)
    ctx.step("plain", plain, "p")
    ctx.using(atomic=True).step("atomic", plain, "t")
    ctx.step("async", awaited, "a")
    ctx.spawn("spawned", plain, "s").result()
    ctx.spawn("spawned async", awaited, "x").result()
    ctx.using(atomic=True).spawn("spawned atomic", plain, "y").result()


def test_every_kind_of_step_writes(settle):
    handle = every_kind.start(False)
    settle()

    assert [(chunk.key, chunk.value) for chunk in handle.stream()] == [
        ("plain", "p"),
        ("atomic", "t"),
        ("async", "a"),
        ("spawned", "s"),
        ("spawned async", "x"),
        ("spawned atomic", "y"),
    ]


def test_a_failed_attempt_of_every_kind_is_retracted_before_anything_new(settle):
    handle = every_kind.start(True)
    settle()

    assert story(handle.stream()) == [
        entry for x in "ptasxy" for entry in (f"{x}1", (f"{x}1",), f"{x}2")
    ]


def test_values_come_back_as_they_were_and_streams_stay_apart(settle):
    def both():
        for number, value in enumerate(VALUES):
            write(value)
            write(number, stream="numbers")

    handle = task(name="both")(lambda ctx: ctx.step("both", both)).start()
    settle()

    assert counted(handle.stream()) == VALUES
    assert counted(handle.stream("numbers")) == list(range(len(VALUES)))
    assert counted(handle.stream("unused")) == []


def test_a_retry_takes_back_only_its_own_step_s_chunks_in_all_streams(settle):
    async def answer(name, fails):
        write(name)
        write(name, stream="log")
        await asyncio.sleep(0)
        if fails and current_step().attempt == 1:
            raise ValueError

    @task(retry=AT_ONCE)
    async def gathered(ctx):
        await ctx.step("answer", answer, "before", False)
        await asyncio.gather(*(ctx.step("answer", answer, n, n % 2) for n in range(4)))

    handle = gathered.start()
    settle()

    for name in ("default", "log"):
        first, *rest = counted(handle.stream(name))
        assert (first, sorted(rest)) == ("before", [0, 1, 2, 3])


def count_with_checkpoints():
    step = current_step()
    for number in range(step.resume_from or 0, 4):
        write(number)
        if number == step.attempt < 3:
            raise ValueError
        step.checkpoint(number + 1)


@pytest.mark.parametrize("spawned", [False, True])
def test_what_came_before_the_last_checkpoint_stays(settle, spawned):
    @task(retry=Retry(attempts=3, delay=0))
    def counting(ctx):
        (ctx.spawn if spawned else ctx.step)("count", count_with_checkpoints)

    handle = counting.start()
    settle()

    assert story(handle.stream()) == [0, 1, (1,), 1, 2, (2,), 2, 3]


def test_the_last_attempt_s_chunks_stay_until_retry_even_if_that_writes_nothing(settle):
    def broken():
        if not notes():
            write("kept")
            current_step().checkpoint(1)
            write("half")
            raise PermanentError

    handle = task(name="broken")(lambda ctx: ctx.step("answer", broken)).start()
    settle()
    assert story(handle.stream()) == ["kept", "half"]

    note("fixed")
    handle.retry()
    settle()
    assert story(handle.stream()) == ["kept", "half", ("half",)]


def test_a_stream_goes_on_across_continuations(settle, settings):
    settings.DURABLE_TASKS = {"MAX_STREAM_BYTES": 250}

    @task(retry=AT_ONCE)
    def chat(ctx, turn):
        ctx.step("answer", fail_first, f"{turn}.")
        return turn if turn == 2 else ctx.continue_as_new(turn + 1)

    handle = chat.start(0)
    settle()

    assert counted(handle.stream()) == ["0.2", "1.2", "2.2"]


def test_a_crash_loses_the_record_and_the_chunks_are_retracted(db, durable):
    handle = every_kind.start(False)
    for key in ("plain", "atomic", "async", "spawned", "spawned async"):
        durable.crash_after(key)
    durable.drain()

    assert story(handle.stream()) == [*(e for x in "ptasx" for e in (x, (x,), x)), "y"]


def test_what_an_attempt_writes_as_it_is_ended_at_a_checkpoint_is_retracted(db, durable):
    def pages():
        step = current_step()
        try:
            for number in range(step.resume_from or 0, 2):
                write(number)
                step.checkpoint(number + 1)
        finally:
            write("bye")

    durable.hold_step("pages", after_checkpoints=1)
    handle = task(name="pages")(lambda ctx: ctx.step("pages", pages)).start()
    durable.drain()
    assert story(handle.stream()) == [0, "bye"]

    durable.release_step("pages")
    durable.drain()
    assert story(handle.stream()) == [0, "bye", ("bye",), 1, "bye"]


def test_a_write_is_no_part_of_the_step_s_transactions(settle):
    def rolled_back():
        with transaction.atomic():
            write("said")
            transaction.set_rollback(True)

    @task
    def saving(ctx):
        ctx.step("rolled back", rolled_back)
        ctx.using(atomic=True).step("hook", lambda: transaction.on_commit(lambda: write("saved")))

    handle = saving.start()
    settle()

    assert counted(handle.stream()) == ["said", "saved"]


def test_a_step_that_has_ended_writes_no_more(settle):
    ended = []

    async def leak():
        ended.append(current_step())

    @task
    def leaking(ctx):
        ctx.step("plain", lambda: ended.append(current_step()))
        ctx.spawn("async", leak).result()
        ctx.step("late", lambda: [step.write("late") for step in ended])

    handle = leaking.start()
    settle()

    assert handle.status() == Status.SUCCEEDED
    assert list(handle.stream()) == []


def test_many_tokens_take_few_rows_and_their_retraction_comes_in_pieces(settle):
    @task(retry=AT_ONCE)
    def tokens(ctx):
        ctx.step("answer", lambda: fail_first(*["token "] * 4000))

    handle = tokens.start()
    settle()

    entries = list(handle.stream())
    assert counted(entries) == ["token 2"] * 4000
    assert max(len(each.cursors) for each in entries if not isinstance(each, Chunk)) < 2000
    assert StreamBatch.objects.count() < 1000


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("value", "stream", "kind", "complaint"),
    [
        ("x" * 2**20, "default", SerializationError, "1,048,578 bytes is over the limit of 1,048"),
        (object(), "default", SerializationError, "the chunk"),
        (1, "", UsageError, "stream is empty"),
        (1, "é" * 251, UsageError, "502 bytes long, and the limit is 500"),
        (1, "a\0", UsageError, "holds a NUL"),
        (1, 7, UsageError, "stream must be text"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_bad_write_is_refused_on_the_spot(durable, value, stream, kind, complaint):
    def refused():
        with pytest.raises(kind, match=complaint):
            write(value, stream=stream)
        write("next")

    handle = task(name="refused", retry=ONCE)(lambda ctx: ctx.step("write", refused)).start()
    durable.drain()

    assert counted(handle.stream()) == ["next"]


def test_the_limit_counts_all_streams_and_runs_and_is_not_retried(db, durable, settings):
    settings.DURABLE_TASKS = {"MAX_STREAM_BYTES": 350}

    @task
    def chatty(ctx):
        ctx.step("first", write, 1, 2, stream="other")
        ctx.sleep("pause", "1s")
        ctx.step("second", write, 3, 4)

    handle = chatty.start()
    durable.advance("1s")
    with pytest.raises(ExecutionFailed, match=r"past MAX_STREAM_BYTES=350\. Use ctx\.continue"):
        handle.result()
    assert counted(handle.stream()) == [3]

    settings.DURABLE_TASKS = {}
    handle.retry()
    durable.drain()
    assert story(handle.stream()) == [3, (3,), 3, 4]
