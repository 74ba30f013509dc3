from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.db import connection

from durable_tasks import Event, PermanentError, task
from durable_tasks.insight import failures, listing
from durable_tasks.insight.listing import Query
from durable_tasks.models import Execution
from durable_tasks.storage.executions import starts

pytestmark = pytest.mark.django_db


class Never(Event):
    pass


@task
def idle(ctx, value=None):
    pass


@task
def listening(ctx):
    ctx.wait_for_event("never", Never)


@task
def sleeping(ctx, value=None):
    ctx.sleep("rest", "1h")


@task
def mapping(ctx):
    ctx.map("each", sleeping, [1, 2], concurrency=1)


@task
def failing(ctx, message):
    raise PermanentError(message)


def ids(**query):
    return [row.id for row in listing.find(Query(**query)).rows]


@pytest.mark.parametrize("shortlist", [listing.SHORTLIST, 0], ids=["shortlist", "window"])
def test_each_status_finds_exactly_its_executions(durable, monkeypatch, shortlist):
    monkeypatch.setattr(listing, "SHORTLIST", shortlist)
    for body in (idle, listening, sleeping, mapping, idle.using(delay="1h")):
        body.start()
    failing.start("no")
    idle.start().cancel()
    durable.drain()
    idle.start()
    running = Execution.objects.filter(id=idle.start().id)
    running.update(status="running", worker_id=starts.new_id(), claim=1)

    for status in ("pending", "running", "waiting", "succeeded", "failed", "cancelled"):
        expected = Execution.objects.filter(status=status).order_by("-id")
        assert ids(status=status) == [execution.id for execution in expected] != []


def test_task_queue_and_tags_must_all_hold():
    wanted = idle.using(queue="mail", tags={"a": 1, "b": "x"}).start()
    idle.using(queue="mail", tags={"a": 1}).start()
    idle.using(tags={"a": 1, "b": "x"}).start()
    sleeping.using(queue="mail", tags={"a": 1, "b": "x"}).start()

    assert ids(task=idle.name, queue="mail", tags={"a": 1, "b": "x"}) == [wanted.id]


def test_time_range(monkeypatch):
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    monkeypatch.setattr(starts, "_last_tick", 0)
    handles = []
    for hours in range(3):
        with time_machine.travel(noon + timedelta(hours=hours), tick=False):
            handles.append(idle.start())

    one, two = noon + timedelta(hours=1), noon + timedelta(hours=2)

    assert ids(since=one, until=two) == [handles[1].id]
    assert len(ids(since=datetime.min.replace(tzinfo=UTC))) == 3


@pytest.mark.parametrize("term", ["order=42", " order = 42 ", "who=a=b", "invoice 7", "text=007"])
def test_search_by_tag_or_dedupe_key(term):
    tags = {"order": 42, "who": "a=b", "text": "007"}
    wanted = idle.using(tags=tags, dedupe_key="invoice 7").start()
    idle.using(tags={"order": 43}, dedupe_key="invoice 8").start()

    assert ids(search=term) == [wanted.id]


@pytest.mark.parametrize("field", ["search", "task", "queue", "status", "error"])
@pytest.mark.parametrize("text", ["\0", "\ud800", "a=\0", "%s", "n=" + "9" * 5000])
def test_text_that_cannot_be_stored_finds_nothing(field, text):
    idle.start()

    assert ids(**{field: text}) == []


def test_pages_hold_each_execution_once_while_more_are_started():
    handles = idle.start_many([()] * 5)

    first = listing.find(Query(), limit=3)
    idle.start()
    second = listing.find(Query(), before=first.next, limit=3)

    assert [row.id for row in first.rows + second.rows] == [h.id for h in reversed(handles)]
    assert second.next is None


def test_window_that_ends_says_so_and_the_next_goes_on(monkeypatch):
    monkeypatch.setattr(listing, "WINDOW", 3)
    old = [sleeping.start() for _ in range(2)]
    idle.start_many([()] * 5)
    query = Query(task=sleeping.name)

    page = listing.find(query)

    assert (page.rows, page.searched) == ([], 3)
    assert [row.id for row in listing.iterate(query)] == [old[1].id, old[0].id]


def test_old_live_execution_is_found_beyond_the_window(durable, monkeypatch):
    monkeypatch.setattr(listing, "WINDOW", 3)
    old = listening.start()
    idle.start_many([()] * 5)
    durable.drain()

    assert ids(status="waiting") == [old.id]


def test_group_of_failures_lists_its_members(durable):
    alike = [failing.start(f"no order {n}") for n in (7, 1234)]
    failing.start("no stock")
    durable.drain()

    assert ids(error=failures.groups()[0].digest) == [alike[1].id, alike[0].id]


def test_planner_settings_do_not_outlast_the_call():
    ids(status="waiting")

    with connection.cursor() as cursor:
        cursor.execute("SHOW enable_seqscan")
        assert cursor.fetchone() == ("on",)
