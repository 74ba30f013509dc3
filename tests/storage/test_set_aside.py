"""An item that the database refuses is set aside, shown and tried again. The rest go on."""

import json
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection

from durable_tasks import Cron, Status, TimedOut, emit, emit_many, schedule, task
from durable_tasks.models import EmittedEvent, Execution, SetAside, Worker
from tests.admin.pages import OVERVIEW_URL, section, url_of, url_of_event
from tests.support.engine.by_hand import dispatch_all, register_worker, run_ready
from tests.support.events import Replied

pytestmark = pytest.mark.django_db


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        cursor.execute(statement)


def refuse(table, condition):
    """Have the database refuse such rows. Returns what lifts that."""
    alter = f"ALTER TABLE durable_tasks_{table}"
    sql(f"{alter} ADD CONSTRAINT poison CHECK (({condition}) IS NOT TRUE) NOT VALID")
    return lambda: sql(f"{alter} DROP CONSTRAINT poison")


def durable_command(*arguments):
    out = StringIO()
    call_command("durable", *arguments, stdout=out, stderr=StringIO())
    return out.getvalue()


def set_aside():
    items = json.loads(durable_command("stats", "--json"))["set_aside"]
    assert all("poison" in item["reason"] for item in items)
    return [(item["job"], item["execution_id"]) for item in items]


@task
def racer(ctx, since=None):
    replied = Replied.where().since(since) if since else Replied
    winner = ctx.wait_for_any("race", replied=replied, timeout="1m")
    return "timeout" if isinstance(winner, TimedOut) else winner.event.text


@task
def sleeper(ctx, duration="1m"):
    ctx.sleep("nap", duration)


@task(deadline="1m")
def hurried(ctx):
    ctx.sleep("nap", "1d")


def test_a_refused_delivery_stops_no_other_and_still_beats_its_timeout(durable):
    bad, good = racer.start_many([(), ()])
    durable.drain()
    lift = refuse("step", f"kind = 'event' AND execution_id = '{bad.id}'")
    emit_many([Replied(text="first"), Replied(text="second")])
    durable.advance("1h")

    assert good.result() == "first"
    assert bad.status() == Status.WAITING
    assert set_aside() == [("delivery", str(bad.id))]

    lift()
    durable.advance("2m")
    assert bad.result() == "first"
    assert set_aside() == []
    assert not SetAside.objects.exists()


def test_a_refused_event_stops_no_other_and_still_starts_its_task_once(durable):
    @task(on=Replied)
    def answer(ctx, event):
        return event.text

    durable.drain()
    lift = refuse("execution", "arguments LIKE '%bad%'")
    emit_many(Replied(text=text) for text in ("before", "bad", "after"))
    nap = sleeper.start()
    durable.advance("1h")

    answers = Execution.objects.filter(task_name=answer.name, status=Status.SUCCEEDED)
    assert (answers.count(), nap.status()) == (2, Status.SUCCEEDED)
    assert set_aside() == [("dispatch", None)]

    lift()
    durable.advance("2m")
    assert answers.count() == 3


def test_a_wait_does_not_time_out_past_an_event_that_is_set_aside(durable):
    @task(on=Replied)
    def answer(ctx, event):
        pass

    handle = racer.start()
    durable.drain()
    lift = refuse("execution", "arguments LIKE '%bad%'")
    emit(Replied(text="bad"))
    durable.advance("5m")
    lift()
    durable.advance("2m")

    assert handle.result() == "bad"


def test_a_refused_look_back_stops_no_other(durable):
    emit(Replied(text="old"))
    durable.drain()
    bad, good = racer.start_many([("1h",), ("1h",)])
    lift = refuse("step", f"kind = 'event' AND execution_id = '{bad.id}'")
    durable.advance("5m")

    assert good.result() == "old"
    assert set_aside() == [("look_back", str(bad.id))]
    lift()
    durable.advance("2m")
    assert bad.result() == "old"


@pytest.mark.parametrize(
    ("job", "napper", "end"),
    [("timer", sleeper, Status.SUCCEEDED), ("deadline", hurried, Status.CANCELLED)],
)
def test_a_refused_timer_stops_no_other(durable, job, napper, end):
    bad, good = napper.start_many([(), ()])
    durable.drain()
    lift = refuse("execution", f"status = 'pending' AND id = '{bad.id}'")
    durable.advance("5m")

    assert (bad.status(), good.status()) == (Status.WAITING, end)
    assert set_aside() == [(job, str(bad.id))]
    lift()
    durable.advance("2m")
    assert bad.status() == end


def test_a_refused_claim_stops_no_other(durable):
    bad, good = sleeper.start_many([(), ()])
    lift = refuse("execution", f"id = '{bad.id}'")
    durable.advance("5m")

    assert (bad.status(), good.status()) == (Status.PENDING, Status.SUCCEEDED)
    assert set_aside() == [("claim", str(bad.id))]
    lift()
    durable.advance("3m")
    assert bad.status() == Status.SUCCEEDED


@task
def mapper(ctx):
    ctx.map("items", sleeper, ["1s", "2s"], concurrency=1)


@task
def impatient(ctx):
    return ctx.wait_for_any("race", child=ctx.start("child", sleeper, "1d"), timeout="1m").key


def test_an_end_that_is_set_aside_holds_up_no_other_child_s_timeout(durable):
    mapper.start()
    other = impatient.start()
    durable.drain()
    refuse("execution", "map_index = 1 AND NOT held")
    durable.advance("5m")

    assert [job for job, _ in set_aside()] == ["dispatch"]
    assert other.result() == "timeout"


def postpone_one(durable, shrink):
    handle = racer.start()
    durable.drain()
    shrink("bytes per batch", 1)
    emit(Replied(text="slow"))
    dispatch_all()
    return handle


def test_a_postponed_event_is_not_shown_as_missed(durable, shrink, admin_client):
    handle = postpone_one(durable, shrink)

    assert "not listening" not in admin_client.get(url_of(handle)).text
    page = admin_client.get(url_of_event(EmittedEvent.objects.get()))
    assert "its delivery is postponed" in section(page, "receivers")


def test_nothing_is_postponed_beside_a_worker_of_the_first_release(durable, shrink):
    Worker.objects.filter(id=register_worker()).update(format=None)
    assert postpone_one(durable, shrink).status() == Status.PENDING


def test_a_postponed_delivery_does_not_block_a_subscription_that_gets_its_id(durable, shrink):
    """After a move, the ids of deleted subscriptions are used again."""
    postpone_one(durable, shrink).cancel(force=True)
    sql("""
        SELECT setval(pg_get_serial_sequence('durable_tasks_subscription', 'id'), subscription_id,
            false) FROM durable_tasks_postponeddelivery
    """)
    handle = racer.start()
    run_ready()
    emit(Replied(text="fresh"))
    durable.drain()

    assert handle.result() == "fresh"


def test_a_refused_schedule_stops_no_other_and_catches_up(durable):
    for duration in ("1s", "2s"):
        schedule(duration, sleeper, Cron("@hourly", catch_up=10), duration)
    lift = refuse("execution", "arguments LIKE '%2s%'")
    durable.advance("2h")

    assert Execution.objects.count() == 2
    assert set_aside() == [("schedule", None)]
    lift()
    durable.advance("2m")
    assert Execution.objects.filter(arguments__contains="2s").count() >= 2


def test_an_execution_that_a_project_s_table_refers_to_does_not_stop_pruning(durable):
    kept, _ = sleeper.start_many([(), ()])
    durable.advance("3d")
    sql("CREATE TABLE receipt (id uuid CONSTRAINT poison REFERENCES durable_tasks_execution)")
    sql(f"INSERT INTO receipt VALUES ('{kept.id}')")
    durable_command("prune", "--older-than", "1d")

    assert Execution.objects.get().id == kept.id
    assert set_aside() == [("pruning", str(kept.id))]


def test_the_overview_and_the_command_say_what_is_set_aside_and_why(durable, admin_client):
    bad = sleeper.start()
    durable.drain()
    assert not section(admin_client.get(OVERVIEW_URL), "set-aside")
    refuse("execution", f"status = 'pending' AND id = '{bad.id}'")
    durable.advance("5m")

    for text in (section(admin_client.get(OVERVIEW_URL), "set-aside"), durable_command("stats")):
        assert "The timer of" in text
        assert "IntegrityError" in text
