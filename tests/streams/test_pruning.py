import pytest

from durable_tasks import current_step, task
from durable_tasks.models import Execution, StreamBatch, StreamHead
from tests.side.live import AT_ONCE
from tests.streams.helpers import counted, write
from tests.support.cli import printed
from tests.support.engine.by_hand import pass_time, prune_executions
from tests.support.sql import query

pytestmark = pytest.mark.django_db


def answer(turn):
    write(turn)
    if current_step().attempt == 1:
        raise ValueError


@task(retry=AT_ONCE)
def chat(ctx, turn, last_spoken, last):
    if turn <= last_spoken:
        ctx.step("answer", answer, turn)
    if turn == last:
        ctx.sleep("idle", "30d")
        return ctx.step("bye", write, "bye")
    return ctx.continue_as_new(turn + 1, last_spoken, last)


def test_streams_go_with_their_execution_and_no_sooner(durable, shrink):
    shrink("prune batch", 1)
    old = [chat.start(0, 1, 1) for _ in range(2)]
    durable.advance("30d")
    live = chat.start(0, 0, 0)
    durable.advance("2d")

    printed("prune", "--older-than=1d", "--dry-run")
    assert counted(old[0].stream()) == [0, 1, "bye"]
    printed("prune", "--older-than=1d")

    assert counted(live.stream()) == [0]
    for model in (StreamHead, StreamBatch):
        assert set(model.objects.values_list("execution_id", flat=True)) == {live.id}


def test_old_continuations_lose_their_chunks_in_small_transactions(durable, shrink):
    shrink("rows per prune", 1)
    handle = chat.start(0, 3, 3)
    durable.advance("2d")

    rows = StreamBatch.objects.count()
    for _ in prune_executions("1d"):
        before, rows = rows, StreamBatch.objects.count()
        assert before - rows <= 1
        # No chunk is left without its retraction.
        kept = StreamBatch.objects.filter(retracted=True).values_list("continuation", flat=True)
        assert all(StreamBatch.objects.filter(continuation=n, chunks=0) for n in kept)

    assert counted(handle.stream()) == [2, 3]


def test_a_cursor_outlasts_all_that_came_before_it(durable):
    handle = chat.start(0, 0, 3)
    durable.advance("2d")
    *_, last = handle.stream()
    printed("prune", "--older-than=1d")
    assert not StreamBatch.objects.exists()

    durable.advance("30d")
    assert counted(handle.stream(after=last.cursor)) == ["bye"]


def test_what_an_earlier_release_s_pruner_leaves_behind_is_removed(durable):
    chat.start(0, 0, 0)
    durable.advance("30d")
    for table in ("step", "failedattempt", "execution"):
        query(f"DELETE FROM durable_tasks_{table}")
    query("SET CONSTRAINTS ALL IMMEDIATE")
    pass_time("2d")
    printed("prune", "--older-than=1d")

    assert not StreamBatch.objects.exists()
    assert not StreamHead.objects.exists()


def test_deleting_an_execution_with_the_orm_takes_its_streams(durable):
    chat.start(0, 0, 0)
    durable.drain()
    Execution.objects.all().delete()

    assert not StreamBatch.objects.exists()
    assert not StreamHead.objects.exists()
