"""The engine under the database settings that projects really have."""

import gc
import threading

import pytest
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.http import HttpResponse
from django.urls import path

from durable_tasks import emit, task
from durable_tasks.models import EmittedEvent, Execution, Step
from durable_tasks.storage.rows import Claim
from tests.faults.helpers import ENDLESS_LEASE, ONE_ATTEMPT, column, execution_locked, pass_gate
from tests.faults.servers import settings_for
from tests.faults.workflows import Ping, assert_tours_succeed, double, gated
from tests.support.notes import note, notes
from tests.support.waiting import until

REPEATABLE_READ = {"options": r"-c default_transaction_isolation=repeatable\ read"}


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(REPEATABLE_READ, id="repeatable read"),
        pytest.param({"server_side_binding": True}, id="server_side_binding"),
        pytest.param({"pool": {"min_size": 1, "max_size": 2}}, id="small pool"),
    ],
)
def test_workflows_run_under_connection_option(start_worker, options):
    worker = start_worker(database={"OPTIONS": options})
    assert_tours_succeed()
    assert "will try" not in worker.log


def test_workflows_run_without_time_zone_support(start_worker):
    start_worker(settings={"USE_TZ": False, "TIME_ZONE": "Pacific/Auckland"})
    assert_tours_succeed()


class Elsewhere:
    """Leads everything but the tests' notes to databases that do not exist."""

    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "engine" if model._meta.model_name == "note" else "default"


def test_engine_keeps_to_its_alias_whatever_the_routers_say(start_worker, cluster):
    engine = {"ENGINE": "django.db.backends.postgresql", **settings_for(cluster)}
    missing = engine | {"NAME": "missing"}
    settings = {
        "DATABASES": {"default": missing, "replica": missing, "engine": engine},
        "DATABASE_ROUTERS": [f"{__name__}.Elsewhere"],
    }
    start_worker(settings=settings, database=missing, DATABASE="engine")
    assert_tours_succeed()


def pay_after_gate(folder):
    note("paid")
    pass_gate(folder)


@task(retry=ONE_ATTEMPT)
def pay_while_listening(ctx, folder):
    ping = ctx.subscribe("ping", Ping)
    ctx.using(atomic=True).step("pay", pay_after_gate, folder)
    return ping.wait().number


def test_event_during_an_atomic_step_costs_no_attempt_under_repeatable_read(start_worker, gate):
    handle = pay_while_listening.start(str(gate))
    start_worker(database={"OPTIONS": REPEATABLE_READ})
    gate.until_reached()
    emit(Ping(number=1))
    until(lambda: EmittedEvent.objects.filter(state="dispatched").exists())
    gate.open()

    assert handle.result(60) == 1
    assert notes() == ["paid"]


def test_engine_waits_for_a_lock_past_the_statement_timeout(start_worker, connect, gate):
    handle = gated.start(str(gate))
    options = {"options": "-c statement_timeout=2s"}
    worker = start_worker(database={"OPTIONS": options}, LEASE=ENDLESS_LEASE)
    gate.until_reached()
    overdue = (
        "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' "
        "AND query_start < clock_timestamp() - interval '2.2 seconds'"
    )
    observer = connect()
    with execution_locked(handle):
        gate.open()
        until(lambda: observer.call(column, overdue))

    assert handle.result(60) == worker.pid


def start_and_emit(request):
    double.start(int(request.GET["number"]))
    emit(Ping())
    return HttpResponse(1 / int(request.GET["number"]))


urlpatterns = [path("", start_and_emit)]


def test_atomic_request_starts_and_emits_only_if_it_succeeds(
    start_worker, client, settings, monkeypatch
):
    settings.ROOT_URLCONF = __name__
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(ZeroDivisionError):
        client.get("/", {"number": 0})
    client.get("/", {"number": 1})

    assert start_worker("--burst", database={"ATOMIC_REQUESTS": True}).wait(60) == 0
    assert Execution.objects.get().status == "succeeded"
    assert EmittedEvent.objects.get().state == "dispatched"


@task
def chatter(ctx):
    ctx.step("query", column, "SELECT 1")
    ctx.using(timeout="1m").step("timed", column, "SELECT 1")


@task
def census(ctx):
    gc.collect()
    objects = gc.get_objects()
    wrappers = [each for each in objects if issubclass(type(each), BaseDatabaseWrapper)]
    return {
        "logged queries": sum(len(wrapper.queries_log) for wrapper in wrappers),
        "claims": sum(type(each) is Claim for each in objects),
        "threads": threading.active_count(),
    }


def test_debug_mode_keeps_nothing_for_each_run(start_worker):
    runs = 300
    start_worker("--concurrency", "2", settings={"DEBUG": True})
    before = census.start().result(60)
    sessions = "SELECT pid FROM pg_stat_activity"
    connections_before = len(column(sessions))

    for handle in chatter.start_many([()] * runs):
        handle.result(60)

    assert Step.objects.count() == 2 * runs
    after = census.start().result(60)
    after["connections"], before["connections"] = len(column(sessions)), connections_before
    # A few are in use at any moment. A leak would be one or more for each run.
    assert {name: count for name, count in after.items() if count > before[name] + 20} == {}
