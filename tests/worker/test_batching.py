"""Many executions share a claim and a commit, and one bad record spoils nothing for the others."""

import threading

import pytest
from django.db import connection

from durable_tasks import ExecutionFailed, Retry, Status, task
from durable_tasks.models import Execution
from tests.support.notes import gate, note, until_noted
from tests.support.waiting import until, until_blocked

CROWD = 8


@task(retry=Retry(attempts=1))
def gated(ctx, key, name):
    ctx.step(key, gate, name)


def count_the_crowd(size):
    """Only from inside the worker can one see that a step's record has been handed in."""
    gate("usher")
    (writer,) = [thread for thread in threading.enumerate() if thread.name == "durable-writer"]
    until(lambda: len(writer._inbox) >= size)
    note("all handed in")


@task(retry=Retry(attempts=1))
def usher(ctx, size):
    ctx.step("count", count_the_crowd, size)


def query(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def finish_together(start_worker, connect):
    """Has steps with these keys all return while the worker is held up in an earlier commit."""

    def finish(keys):
        blocker = gated.start("blocker", "blocker")
        handles = gated.start_many((key, "crowd") for key in keys)
        usher.start(len(keys))
        worker = start_worker("--burst", LEASE="1h", patient=True)
        until_noted("at usher")
        until_noted("at blocker")
        until_noted("at crowd", len(keys))

        locker = connect()
        locker.begin()
        locker.call(Execution.objects.select_for_update().get, id=blocker.id)
        note("open blocker")
        until_blocked()
        note("open crowd")
        note("open usher")
        until_noted("all handed in")
        locker.commit()

        assert worker.wait(60) == 0
        return handles

    return finish


def test_many_executions_share_one_claim_and_one_commit(finish_together):
    finish_together(["work"] * CROWD)

    assert len(set(Execution.objects.values_list("started_at"))) == 1
    rows = query("SELECT xmin::text FROM durable_tasks_step WHERE key = 'work'")
    assert len(rows) == CROWD
    assert len(set(rows)) == 1


@pytest.fixture
def poison(transactional_db):
    """A step key that the database refuses."""
    query("ALTER TABLE durable_tasks_step ADD CONSTRAINT no_poison CHECK (key <> 'poison')")
    yield "poison"
    query("ALTER TABLE durable_tasks_step DROP CONSTRAINT no_poison")


def test_one_bad_record_fails_its_own_execution_and_not_its_batch(poison, finish_together):
    bad, *others = finish_together([poison] + ["work"] * CROWD)

    with pytest.raises(ExecutionFailed, match="no_poison"):
        bad.result(0)
    assert [handle.status() for handle in others] == [Status.SUCCEEDED] * CROWD
    assert query("SELECT count(*) FROM app_note WHERE text = 'at crowd'") == [(CROWD + 1,)]
