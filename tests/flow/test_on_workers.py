"""What only real worker processes can show."""

from datetime import timedelta

from django.db.models import F

from durable_tasks import Limit, Rate, Status, emit, emit_many, task
from durable_tasks.models import EmittedEvent, Schedule, Worker
from tests.app.models import Note
from tests.flow.helpers import ParcelLost, ParcelSent, executions, parked
from tests.support.engine.by_hand import dispatch_all, now
from tests.support.notes import gate, note, notes, until_noted
from tests.support.sql import value
from tests.support.waiting import until, until_status


@task(concurrency=Limit(3, key=lambda tenant: tenant))
def export(ctx, tenant):
    ctx.step("work", work, tenant)


def work(tenant):
    note(f"+{tenant}")
    if tenant == "big":
        gate(tenant)
    note(f"-{tenant}")


@task(rate=Rate(3, "1h", key=lambda tenant: tenant))
def call_api(ctx, tenant):
    pass


@task(on=ParcelLost, concurrency=Limit(1, key=lambda event: event.parcel))
def search(ctx, event):
    ctx.step("work", work, "big" if event.parcel else "small")


def most_at_once(tenant):
    inside = most = 0
    for text in notes():
        inside += (text == f"+{tenant}") - (text == f"-{tenant}")
        most = max(most, inside)
    return most


def test_limits_and_rates_hold_across_two_processes(start_worker):
    for worker in [start_worker("--concurrency", "2") for _ in range(2)]:
        worker.until_registered()
    big = [export.start("big") for _ in range(12)]
    until_noted("at big", 3)
    assert len(set(Note.objects.filter(text="at big").values_list("pid"))) == 2

    export.start("small").result(60)
    note("open big")
    for handle in big:
        handle.result(60)
    assert most_at_once("big") == 3

    for tenant in "ab" * 8:
        call_api.start(tenant)
    calls = executions(task_name=call_api.name)
    until(lambda: calls.filter(status=Status.SUCCEEDED).count() >= 6)
    until(lambda: not calls.filter(finished_at=None, parked_behind=None).exists())
    assert parked().count() == 10


def test_a_worker_gets_past_a_triggered_backlog_in_a_few_transactions(durable, start_worker):
    durable.drain()
    emit_many([ParcelLost(parcel=1)] * 300 + [ParcelLost(parcel=0)])
    dispatch_all()
    start_worker("--concurrency", "2")
    until_noted("-small")

    transactions = value("SELECT count(DISTINCT xmin::text) FROM durable_tasks_execution")
    assert parked().count() == 299
    assert transactions < 10


def test_neither_a_killed_worker_nor_a_forced_cancel_leaks_a_slot(start_worker):
    doomed = start_worker("--concurrency", "3")
    handles = [export.start("big") for _ in range(5)]
    until_noted("at big", 3)
    doomed.destroy()
    Worker.objects.update(lease=timedelta(0))

    start_worker("--concurrency", "5", LEASE="5s")
    until_noted("at big", 6)
    cancelled = executions(status=Status.RUNNING).first().id
    next(handle for handle in handles if handle.id == cancelled).cancel(force=True)
    until_noted("at big", 7)

    note("open big")
    for handle in handles:
        until_status(handle, Status.CANCELLED if handle.id == cancelled else Status.SUCCEEDED)


def test_three_workers_start_a_tick_and_each_trigger_once(start_worker):
    workers = [start_worker(imports=["tests.flow.deployed"]) for _ in range(3)]
    until(lambda: Worker.objects.filter(release__isnull=False).count() == 3)

    Schedule.objects.update(next_tick=now())
    emit_many([ParcelSent(parcel=number) for number in range(20)])
    until(lambda: len(notes()) >= 21)
    for worker in workers:
        worker.terminate()
    for worker in workers:
        assert worker.wait(60) == 0

    assert sorted(notes()) == sorted(["tick", *(f"parcel {number}" for number in range(20))])
    assert executions().count() == 21


def test_a_worker_prunes_by_the_settings(durable, start_worker):
    _, recent = call_api.start("old"), call_api.start("recent")
    emit(ParcelSent(parcel=1))
    emit(ParcelSent(parcel=2), dedupe_key="recent")
    durable.drain()
    executions().exclude(id=recent.id).update(
        started_at=F("started_at") - timedelta(days=3),
        finished_at=F("finished_at") - timedelta(days=3),
    )
    EmittedEvent.objects.filter(dedupe_key=None).update(emitted_at=now() - timedelta(days=8))

    worker = start_worker(RETENTION="2d")
    until(lambda: EmittedEvent.objects.count() < 2 or worker.poll() is not None)

    assert executions().get().id == recent.id
    assert EmittedEvent.objects.get().dedupe_key == "recent"
