from datetime import timedelta

import pytest
from django.db import transaction

from durable_tasks import emit, emit_many, get_execution, task
from durable_tasks.exceptions import InvalidArguments, InvalidValue
from durable_tasks.models import EmittedEvent
from tests.flow.helpers import Deployed, ParcelLost, ParcelSent, executions
from tests.support.engine.by_hand import dispatch, dispatch_all, pass_time
from tests.support.meetings import meetings

pytestmark = pytest.mark.django_db


def define(name="react", **options):
    @task(name=name, **options)
    def react(ctx, event):
        return event, ctx.created_at

    return react


def received(name="react"):
    return [get_execution(each.id).result()[0] for each in executions(task_name=name)]


def started_by(event):
    before = set(executions().values_list("id", flat=True))
    emit(event)
    dispatch_all()
    return sorted(executions().exclude(id__in=before).values_list("task_name", flat=True))


def test_an_event_starts_each_matching_task_once(durable):
    define("all", on=ParcelSent)
    define("express", on=ParcelSent.where(express=True))
    define("overlap", on=[ParcelSent.where(parcel=2), ParcelSent.where(express=True), ParcelLost])
    events = [ParcelSent(parcel=1), ParcelSent(parcel=2, express=True), ParcelLost(parcel=3)]

    emit_many(events)
    durable.drain()
    durable.drain()

    assert received("all") == events[:2]
    assert received("express") == events[1:2]
    assert received("overlap") == events[1:]


def test_a_duplicate_event_starts_nothing(durable):
    define(on=ParcelSent)
    emit(ParcelSent(parcel=1), dedupe_key="once")
    emit(ParcelSent(parcel=2), dedupe_key="once")
    durable.drain()
    emit(ParcelSent(parcel=3), dedupe_key="once")
    durable.drain()

    assert received() == [ParcelSent(parcel=1)]


def test_a_rolled_back_event_starts_nothing(durable):
    define(on=ParcelSent)
    with transaction.atomic():
        emit(ParcelSent(parcel=1))
        transaction.set_rollback(True)
    emit(ParcelSent(parcel=2))
    durable.drain()

    assert received() == [ParcelSent(parcel=2)]


def test_the_execution_has_the_events_time_and_the_tasks_options(durable):
    define(on=ParcelSent, queue="post", priority=4, deadline="2h")
    emit(ParcelSent(parcel=1))
    pass_time("1h")
    durable.drain()

    started, emitted_at = executions().get(), EmittedEvent.objects.get().emitted_at
    assert get_execution(started.id).result()[1] == emitted_at
    assert (started.queue, started.priority) == ("post", 4)
    assert started.expires_at == emitted_at + timedelta(hours=2)


def test_an_event_that_is_served_in_pages_starts_its_task_once(durable, shrink):
    shrink("listeners per dispatch", 2)
    define(on=ParcelSent)

    @task
    def waiter(ctx):
        return ctx.wait_for_event("sent", ParcelSent).parcel

    waiters = waiter.start_many([()] * 5)
    durable.drain()
    emit(ParcelSent(parcel=1))
    durable.drain()

    assert [each.result() for each in waiters] == [1] * 5
    assert received() == [ParcelSent(parcel=1)]


@pytest.mark.django_db(transaction=True)
def test_two_dispatchers_start_it_once_wherever_they_meet(connect):
    define(on=ParcelSent)
    Deployed()
    for count, meet in enumerate(meetings(connect), 1):
        emit(ParcelSent(parcel=count))
        meet(dispatch, dispatch)
        assert executions().count() == count


def test_an_older_worker_keeps_a_newer_ones_triggers(durable):
    define("shared")
    old = Deployed()
    define("shared", on=ParcelSent)
    define("added", on=ParcelSent)
    Deployed()

    old.declare_again()
    Deployed(like=old)

    assert started_by(ParcelSent(parcel=1)) == ["added", "shared"]


def test_an_older_worker_does_not_bring_back_a_removed_trigger(durable):
    define(on=[ParcelSent, ParcelLost])
    old = Deployed()
    define(on=ParcelLost)
    Deployed()

    old.declare_again()
    Deployed(like=old)

    assert started_by(ParcelSent(parcel=1)) == []
    assert started_by(ParcelLost(parcel=1)) == ["react"]


@pytest.mark.parametrize("restarts", [True, False])
def test_a_deploy_that_is_given_up_is_rolled_back_after_two_minutes(durable, restarts):
    define(on=ParcelSent)
    old = Deployed()
    define()
    Deployed().stop()
    old.declare_again()
    assert started_by(ParcelSent(parcel=1)) == []

    pass_time("121s")
    Deployed(like=old) if restarts else old.declare_again()

    assert started_by(ParcelSent(parcel=2)) == ["react"]


@pytest.mark.parametrize("overlapped", [True, False])
def test_a_rollback_of_a_finished_deploy_takes_effect_at_a_start(durable, overlapped):
    define(on=ParcelSent)
    old = Deployed()
    if not overlapped:
        old.stop()
    define()
    new = Deployed()
    if overlapped:
        old.stop()
        pass_time("121s")
        new.declare_again()
    new.stop()

    Deployed(like=old).declare_again()

    assert started_by(ParcelSent(parcel=1)) == ["react"]


def test_an_old_worker_that_restarts_while_the_new_one_does_is_no_rollback(durable):
    define()
    old = Deployed()
    define(on=ParcelSent)
    new = Deployed()
    old.stop()
    new.declare_again()
    new.stop()

    old = Deployed(like=old)
    assert started_by(ParcelSent(parcel=1)) == ["react"]
    Deployed(like=new)
    old.declare_again()
    assert started_by(ParcelSent(parcel=2)) == ["react"]


def test_a_release_that_was_rolled_back_decides_again_with_its_first_worker(durable):
    define()
    old = Deployed()
    old.stop()
    define(on=ParcelSent)
    new = Deployed()
    new.stop()
    old = Deployed(like=old)
    assert started_by(ParcelSent(parcel=1)) == []

    Deployed(like=new)
    old.declare_again()
    Deployed(like=old)

    assert started_by(ParcelSent(parcel=2)) == ["react"]


def test_an_old_worker_that_is_first_back_from_an_outage_is_no_rollback(durable):
    define()
    old = Deployed()
    define(on=ParcelSent)
    Deployed()
    pass_time("10m")

    old.declare_again()

    assert started_by(ParcelSent(parcel=1)) == ["react"]


def test_the_kit_sees_its_own_code_at_once(durable):
    for parcel, on in enumerate([ParcelSent, None, ParcelSent, None, ParcelSent]):
        define(on=on)
        emit(ParcelSent(parcel=parcel))
        durable.drain()

    assert [event.parcel for event in received()] == [0, 2, 4]


def test_the_trigger_of_a_task_that_no_worker_knows_goes_after_an_hour(durable):
    define(on=ParcelSent)
    Deployed().stop()
    define("other")
    survivor = Deployed()

    pass_time("50m")
    survivor.declare_again()
    assert started_by(ParcelSent(parcel=1)) == ["react"]

    pass_time("11m")
    survivor.declare_again()
    assert started_by(ParcelSent(parcel=2)) == []


def test_the_first_worker_back_from_an_outage_keeps_another_services_triggers(durable):
    define(on=ParcelSent)
    Deployed().stop()
    pass_time("1d")
    define("other")
    Deployed().declare_again()

    assert started_by(ParcelSent(parcel=1)) == ["react"]


@pytest.mark.parametrize("on", ["ParcelSent", ParcelSent(parcel=1), ParcelSent.where().since("1h")])
def test_what_cannot_be_a_trigger_is_refused(on):
    with pytest.raises(InvalidValue, match="cannot start a task"):
        define(on=on)


def test_a_triggered_task_must_take_the_event():
    with pytest.raises(InvalidArguments, match=r"\(ctx, event\)"):
        task(on=ParcelSent)(lambda ctx: None)
