from datetime import timedelta
from functools import partial

import pytest
from django.db import transaction

from durable_tasks import (
    Cron,
    get_execution,
    schedule,
    task,
    unschedule,
)
from durable_tasks.exceptions import InvalidArguments, InvalidValue
from durable_tasks.models import Schedule
from tests.flow.helpers import Deployed, executions
from tests.support.engine.by_hand import (
    fire_schedules,
    now,
    pass_time,
    run_schedule_now,
    set_paused,
)
from tests.support.meetings import meetings
from tests.support.sql import query

pytestmark = pytest.mark.django_db
HOUR = timedelta(hours=1)


def define(cron=None, name="report"):
    @task(name=name, cron=cron)
    def report(ctx, label=None):
        return label or ctx.created_at

    return report


def results():
    return [get_execution(each.id).result() for each in executions()]


@pytest.fixture
def hour(durable):
    """Puts the clock at half past an hour, and returns that hour."""
    began = now().replace(minute=0, second=0, microsecond=0) + HOUR
    pass_time(began + HOUR / 2 - now())
    return began


def test_advance_runs_every_tick_with_the_tick_as_its_time(durable, hour):
    define("@hourly")
    durable.advance("3h")
    assert results() == [hour + HOUR, hour + 2 * HOUR, hour + 3 * HOUR]


@pytest.mark.parametrize(("catch_up", "ticks"), [(0, [6]), (1, [5, 6]), (3, [3, 4, 5, 6])])
def test_ticks_without_a_worker_are_caught_up_when_one_returns(durable, hour, catch_up, ticks):
    define(Cron("@hourly", catch_up=catch_up))
    durable.drain()
    pass_time("5h")
    durable.advance("1h")
    assert results() == [hour + tick * HOUR for tick in ticks]


def test_long_catch_ups_are_spread_over_transactions(hour, shrink):
    shrink("schedule batch", 3)
    for name in "ab":
        schedule(name, define(), Cron("@hourly", catch_up=3))
    pass_time("5h")

    counts = []
    while fire_schedules("report"):
        counts.append(executions().count())
    assert counts == [2, 4, 6]


@pytest.mark.django_db(transaction=True)
def test_two_workers_start_a_tick_once_wherever_they_meet(connect, hour):
    define("@hourly")
    Deployed()
    fire = partial(fire_schedules, "report")
    for count, meet in enumerate(meetings(connect), 1):
        pass_time("1h")
        meet(fire, fire)
        assert executions().count() == count


def test_a_changed_expression_replaces_the_next_tick(hour):
    define("@yearly")
    Deployed()
    define("45 * * * *")
    Deployed()
    assert Schedule.objects.get().next_tick == hour + timedelta(minutes=45)


def test_another_change_keeps_the_tick_that_is_due(durable, hour):
    define("@hourly")
    Deployed().stop()
    pass_time("1h")
    define(Cron("@hourly", catch_up=2))
    durable.drain()
    assert results() == [hour + HOUR]


def test_in_a_rolling_deploy_the_newer_workers_schedules_hold(durable):
    define("@hourly", "dropped")
    define(None, "gained")
    old = Deployed()
    define(None, "dropped")
    define("@hourly", "gained")
    define("@hourly", "new")
    Deployed()

    old.declare_again()
    Deployed(like=old)

    assert sorted(Schedule.objects.values_list("name", flat=True)) == ["gained", "new"]


def test_an_old_worker_that_restarts_between_two_new_ones_loses_no_tick(hour):
    define("@yearly")
    old = Deployed()
    define("@hourly")
    new = Deployed()
    old.stop()
    new.stop()
    pass_time("1m")

    Deployed(like=old)

    assert Schedule.objects.get().next_tick == hour + HOUR


def test_the_schedule_of_a_deleted_task_stops_with_its_last_worker(durable, hour):
    define("@hourly")
    Deployed().stop()
    define(None, "other")
    durable.advance("2h")
    assert not executions()


def test_a_schedule_made_at_run_time_can_be_replaced_and_removed(durable, hour):
    report = define()
    schedule("mine", report, "@hourly", "first")
    durable.advance("1h")
    schedule("mine", report.using(queue="slow", tags={"tenant": 7}), "@hourly", label="second")
    durable.advance("1h")
    assert unschedule("mine") is True
    assert unschedule("mine") is False
    durable.advance("1h")

    assert results() == ["first", "second"]
    assert (executions().last().queue, executions().last().tags) == ("slow", {"tenant": 7})


def test_a_name_given_at_run_time_never_touches_the_codes_schedule(durable, hour):
    schedule("report", define("@hourly"), "@hourly", "mine")
    durable.drain()
    unschedule("report")
    assert list(Schedule.objects.values_list("in_code", flat=True)) == [True]


def test_schedule_joins_the_callers_transaction():
    with transaction.atomic():
        schedule("mine", define(), "@hourly")
        transaction.set_rollback(True)
    assert not Schedule.objects.exists()


def test_schedule_refuses_what_could_never_run():
    report = define()
    with pytest.raises(InvalidValue, match="bad hour"):
        schedule("mine", report, "0 25 * * *")
    with pytest.raises(InvalidArguments):
        schedule("mine", report, "@daily", 1, 2)
    with pytest.raises(InvalidValue, match="dedupe_key"):
        schedule("mine", report.using(dedupe_key="k"), "@daily")


def test_a_pause_outlasts_a_deploy_and_its_ticks_are_skipped(durable, hour):
    define("@hourly")
    Deployed().stop()
    set_paused(Schedule.objects.get(), True)
    define(Cron("@hourly", catch_up=9))
    durable.advance("2h")
    set_paused(Schedule.objects.get(), False)
    durable.advance("1h")

    assert results() == [hour + 3 * HOUR]


def test_running_now_leaves_the_next_tick(durable, hour):
    schedule("mine", define(), "@hourly", "ran")
    extra = run_schedule_now(Schedule.objects.get())
    assert Schedule.objects.get().last_execution_id == extra
    durable.advance("1h")
    assert results() == ["ran", "ran"]


def test_a_schedule_that_cannot_be_read_is_paused_and_the_others_go_on(durable, hour):
    for name in ("broken", "sound"):
        schedule(name, define(), "@hourly", name)
    Schedule.objects.filter(name="broken").update(timezone="Mars/Olympus")
    durable.advance("1h")

    assert results() == ["sound"]
    assert Schedule.objects.get(paused=True).name == "broken"


@pytest.mark.django_db(transaction=True)
def test_an_open_transaction_on_one_schedule_stalls_no_worker(connect, hour):
    schedule("other", define("@hourly"), "@hourly")
    deployed, worker, admin = Deployed(), connect(), connect()
    worker.call(query, "SET lock_timeout = '5s'")
    admin.begin()
    admin.call(set_paused, Schedule.objects.get(in_code=True), True)
    pass_time("1h")

    worker.call(deployed.declare_again)
    assert worker.call(fire_schedules, "report") == 1
    admin.commit()
