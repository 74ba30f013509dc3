from datetime import timedelta
from uuid import uuid4

import pytest
from django.db.models import F

from durable_tasks import Event, PermanentError, emit, task
from durable_tasks.models import EmittedEvent, Execution, Worker
from tests.support.cli import stats
from tests.support.engine.by_hand import register_worker
from tests.support.engine.sizes import size
from tests.support.sql import query

pytestmark = pytest.mark.django_db
HOUR = timedelta(hours=1)
COPIES = """
INSERT INTO durable_tasks_execution
    (id, task_name, queue, arguments, created_at, created_xid, ready_at)
SELECT gen_random_uuid(), task_name, queue, arguments, created_at, created_xid, ready_at
FROM durable_tasks_execution, generate_series(1, %s)
"""


class Rang(Event):
    n: int


@task
def idle(ctx):
    pass


@task
def failing(ctx, message):
    raise PermanentError(message)


@task
def racing(ctx, n, timeout="1h"):
    ctx.wait_for_any("race", timeout=timeout, **{'the "bell"': Rang.where(n=n)})


def test_backlog_counts_what_is_due_and_ages_by_the_oldest():
    old = idle.using(priority=-1).start()
    idle.start(), idle.using(queue="mail").start(), idle.using(delay="1h").start()
    Execution.objects.filter(id=old.id).update(ready_at=F("ready_at") - HOUR)

    default, mail = stats()["queues"]

    assert [(q["name"], q["backlog"]["count"]) for q in (default, mail)] == [
        ("default", 2),
        ("mail", 1),
    ]
    assert default["backlog"]["lag"] >= 3600 > mail["backlog"]["lag"]


def test_count_that_stops_at_its_limit_says_so():
    def backlog():
        found = stats()["queues"][0]["backlog"]
        return found["count"], found["capped"]

    most = size("backlog counted")
    idle.start()
    query(COPIES, most - 2)
    assert backlog() == (most - 1, False)

    idle.start_many([()] * 2)

    assert backlog() == (most, True)


def test_dispatch_lag_is_the_age_of_the_oldest_pending_event(durable):
    emit(Rang(n=1))
    EmittedEvent.objects.update(emitted_at=F("emitted_at") - HOUR)
    assert stats()["dispatch"]["lag"] >= 3600

    durable.drain()

    assert stats()["dispatch"]["lag"] == 0


def test_no_worker_is_a_problem_only_while_work_is_due():
    idle.using(delay="30m").start()
    assert stats()["problems"] == []

    Execution.objects.update(wake_at=F("wake_at") - HOUR)
    idle.start(), emit(Rang(n=1))

    (problem,) = stats()["problems"]
    assert "No worker is alive, and work is due: 1 execution, 1 event, 1 timer." in problem


def test_silent_worker_does_not_count():
    register_worker(idle)
    idle.start()
    assert stats()["problems"] == []

    Worker.objects.update(heartbeat_at=F("heartbeat_at") - HOUR)

    assert "No worker is alive" in stats()["problems"][0]


def test_unserved_queue_and_unknown_task_are_named():
    register_worker(idle, queues=["default"])
    register_worker(failing, queues=["other"])
    idle.start(), idle.using(queue="mail").start(), failing.start("x")

    unknown, unserved = stats()["problems"]

    assert f"queue 'default' knows the task {failing.name!r}, which has 1 execution" in unknown
    assert "serves the queue 'mail'" in unserved


def test_failures_that_differ_in_numbers_and_ids_are_one_group(durable):
    for message in (f"no order {uuid4()}", "no order 7", "no order 12", 'said "no"\n'):
        failing.start(message)
    durable.drain()

    assert [(g["count"], g["error_type"], g["message"]) for g in stats()["failures"]] == [
        (3, "PermanentError", "no order 12"),
        (1, "PermanentError", 'said "no"\n'),
    ]


def test_long_message_is_cut_wherever_the_cut_falls(durable):
    for padding in range(6):
        failing.start("x" * padding + "\x1b" * 100)
    durable.drain()

    assert [g["message"][-2:] for g in stats()["failures"]] == ["\x1b…"] * 6


def test_shares_count_each_branchs_wins(durable):
    racing.start(1), racing.start(1), racing.start(2, 0), racing.start(3)
    cancelled = racing.start(4)
    durable.drain()
    emit(Rang(n=1)), cancelled.cancel()
    durable.drain()

    (race,) = stats()["races"]

    assert (race["task_name"], race["key"]) == (racing.name, "race")
    assert (race["wins"], race["open"], race["undecided"]) == (
        {'the "bell"': 2, "timeout": 1},
        1,
        1,
    )
