import uuid

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from durable_tasks import (
    Chunk,
    ExecutionFailed,
    ExecutionHandle,
    ExecutionNotFound,
    Retry,
    UsageError,
    current_step,
    task,
)
from durable_tasks.http import event_stream
from durable_tasks.insight.execution import streams
from tests.streams.helpers import counted, write

pytestmark = pytest.mark.django_db


def stumble():
    step = current_step()
    for number in range(step.resume_from or 0, 6):
        write(number, f"{number}!")
        write(number, stream="other")
        if number == 2 * step.attempt - 1 < 5:
            raise ValueError
        if number % 2 == 0:
            step.checkpoint(number + 1)


@task(retry=Retry(attempts=3, delay=0))
def stumbling(ctx):
    ctx.step("count", stumble)


@task
def napping(ctx):
    ctx.step("before", write, "before")
    ctx.sleep("nap", "1h")
    ctx.step("after", write, "after")


async def collect(entries):
    return [entry async for entry in entries]


@pytest.mark.parametrize("bound", [None, "stream page", "bytes per batch"])
def test_a_reader_gets_the_same_wherever_it_reconnects(durable, shrink, bound):
    handle = stumbling.start()
    durable.drain()
    entries = list(handle.stream())
    assert counted(entries) == [each for n in range(6) for each in (n, f"{n}!")]
    assert sum(not isinstance(entry, Chunk) for entry in entries) == 2

    if bound:
        shrink(bound, 1)
    for index, entry in enumerate(entries, 1):
        assert list(handle.stream(after=entry.cursor)) == entries[index:]
    assert async_to_sync(collect)(handle.astream(after=entries[0].cursor)) == entries[1:]


def test_in_the_kit_a_reader_stops_where_it_would_have_to_wait(durable):
    handle = napping.start()
    assert list(handle.stream()) == []
    durable.drain()
    (before,) = async_to_sync(collect)(handle.astream())
    durable.advance("1h")

    assert counted(handle.stream(after=before.cursor)) == ["after"]


def test_a_view_can_be_tested_with_the_kit(durable, rf, async_rf):
    handle = napping.start()
    durable.drain()
    so_far = b"".join(event_stream(rf.get("/"), handle))
    assert b'"value":"before"' in so_far
    assert b"event: end" not in so_far

    durable.advance("1h")
    whole = b"".join(async_to_sync(collect)(event_stream(async_rf.get("/"), handle)))
    assert whole.startswith(so_far)
    assert whole.endswith(b'event: end\ndata: {"status":"succeeded"}\n\n')


def test_a_cursor_of_anything_else_is_refused_at_the_call(durable):
    handle, other = stumbling.start(), stumbling.start()
    durable.drain()
    own = next(handle.stream()).cursor
    foreign = [next(other.stream()).cursor, next(handle.stream("other")).cursor]

    for cursor in [*foreign, "", "1", 1, f"{own}\n", own + "9" * 30, own[:-1] + "²"]:
        for read in (handle.stream, handle.astream):
            with pytest.raises(UsageError, match="is not a cursor of the stream 'default'"):
                read(after=cursor)


def test_an_execution_that_does_not_exist_is_named(durable):
    with pytest.raises(ExecutionNotFound):
        list(ExecutionHandle(uuid.uuid4()).stream())


def test_a_reader_does_not_wait_for_what_its_transaction_can_never_see():
    with transaction.atomic(), pytest.raises(UsageError, match="could never end"):
        list(napping.start().stream())


def test_a_body_may_not_read_a_stream(durable):
    other = napping.start()
    handle = task(name="reading")(lambda ctx: list(other.stream())).start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match="Read it in a step"):
        handle.result()


def test_insight_gives_each_stream_s_figures_and_last_values(durable, shrink):
    handle = stumbling.start()
    assert streams.read(handle.id) == streams.Streams([], False)
    durable.drain()

    default, other = streams.read(handle.id).shown
    assert (default.name, default.count, default.bytes, default.retracted) == ("default", 12, 30, 4)
    assert [each.value for each in default.last] == ["'3!'", "4", "'4!'", "5", "'5!'"]
    assert {each.key for each in default.last} == {"count"}
    assert (other.count, other.retracted, other.is_partial) == (6, 2, False)

    shrink("streams shown", 1)
    shrink("stream rows counted", 1)
    found = streams.read(handle.id)
    assert found.has_more
    assert [(each.count, each.is_partial) for each in found.shown] == [(2, True)]
