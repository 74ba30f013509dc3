"""The cases. Each makes its trouble, and returns how the troublemaker ended."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.db import connection, transaction

from benchmarks.checks import require
from benchmarks.trouble import tasks
from benchmarks.trouble.bystanders import GIVE_UP_SECONDS
from benchmarks.trouble.scene import Scene
from benchmarks.trouble.tasks import LARGEST, Ping
from durable_tasks import Cron, ExecutionHandle, Status, emit, emit_many, schedule, unschedule

MB = 1_000_000
# Long enough for a bystander that waits for the same thing to be given up.
HOLD_SECONDS = GIVE_UP_SECONDS + 2
# Where the number of starts is not the trouble, they come in waves. Any queue makes others wait.
WAVE = 100


class Case(NamedTuple):
    play: Callable[[Scene], str]
    seconds: int


CASES: dict[str, Case] = {}


def case(seconds: int = 60) -> Callable[[Callable[[Scene], str]], None]:
    def add(play: Callable[[Scene], str]) -> None:
        CASES[play.__name__.replace("_", "-")] = Case(play, seconds)

    return add


@contextmanager
def _blocked_commit(scene: Scene) -> Iterator[ExecutionHandle[None]]:
    """An atomic step whose deferred foreign key, as Django makes them, waits for a locked row."""
    scene.sql("""
        CREATE TABLE trouble_order AS SELECT 1 AS id;
        ALTER TABLE trouble_order ADD PRIMARY KEY (id);
        CREATE TABLE trouble_line (id int REFERENCES trouble_order DEFERRABLE INITIALLY DEFERRED)
    """)
    with scene.holding("SELECT FROM trouble_order FOR UPDATE"):
        handle = tasks.booker.start()
        blocked = "SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted"
        scene.until("the step to wait for the lock", lambda: scene.sql(blocked))
        yield handle
        scene.pause(HOLD_SECONDS)


@case()
def blocked_commit_event(scene: Scene) -> str:
    with scene.worker():
        with _blocked_commit(scene):
            emit(Ping(key="go"))
        ending = scene.ending(tasks.booker, 1)
    require(len(scene.sql("SELECT FROM trouble_line")) == 1, "the step writes once")
    return ending


def _cancel_in_a_view(handle: ExecutionHandle[None]) -> None:
    with transaction.atomic():
        handle.cancel()
    connection.close()


@case()
def blocked_commit_cancel(scene: Scene) -> str:
    with scene.worker():
        with _blocked_commit(scene) as handle:
            view = threading.Thread(target=_cancel_in_a_view, args=[handle], daemon=True)
            view.start()
            scene.until_bystander("view", lambda: not view.is_alive())
        scene.until_ended(tasks.booker, 1)
    require(handle.status() == Status.CANCELLED, "it is cancelled")
    return "1 cancelled"


@case()
def locked_executions(scene: Scene) -> str:
    """A user locks one that waits and one whose step then ends. Both get an event."""
    with scene.worker():
        tasks.listener.start(0)
        scene.until_count(tasks.listener, 1, "waiting")
        busy = tasks.listener.start(3)
        subscribed = "SELECT FROM durable_tasks_subscription WHERE execution_id = %s"
        scene.until("its subscription", lambda: scene.sql(subscribed, busy.id))
        lock = "SELECT FROM durable_tasks_execution WHERE task_name = 'listener' FOR UPDATE"
        with scene.holding(lock):
            require(busy.status() == Status.RUNNING, "one is locked while it runs")
            emit(Ping(key="go", text="x"))
            scene.pause(HOLD_SECONDS)
        return scene.ending(tasks.listener, 2, 1)


@case(seconds=240)
def large_map(scene: Scene) -> str:
    with scene.worker():
        tasks.mapper.start(300)
        return scene.ending(tasks.mapper, 1, 300 * LARGEST)


@case(seconds=120)
def many_watchers(scene: Scene) -> str:
    with scene.worker():
        tasks.watcher.start_many([()] * 150)
        scene.until_count(tasks.watcher, 150, "waiting")
        scene.until_count(tasks.builder, 1, "waiting")
        emit(Ping(key="go"))
        return scene.ending(tasks.watcher, 150, LARGEST)


@case(seconds=120)
def large_event(scene: Scene) -> str:
    with scene.worker():
        tasks.listener.start_many([(0,)] * 200)
        scene.until_count(tasks.listener, 200, "waiting")
        emit(Ping(key="go", text="x" * LARGEST))
        return scene.ending(tasks.listener, 200, LARGEST)


@case(seconds=120)
def large_results(scene: Scene) -> str:
    with scene.worker():
        tasks.producer.start_many([(2 * MB,)] * 300)
        return scene.ending(tasks.producer, 300, 2 * MB)


@case(seconds=120)
def large_arguments(scene: Scene) -> str:
    with scene.worker():
        with transaction.atomic():
            for _ in range(300):
                tasks.consumer.start("x" * 2 * MB)
        return scene.ending(tasks.consumer, 300, 2 * MB)


@case(seconds=120)
def long_lists(scene: Scene) -> str:
    with scene.worker():
        tasks.long_list.start_many((number,) for number in range(70))
        scene.until_count(tasks.long_list, 70, "waiting", "failed")
        emit_many([tasks.Reading(sensor=-1)] * 100)
        emit_many(tasks.Reading(sensor=number * tasks.IN_VALUES) for number in range(70))
        return scene.ending(tasks.long_list, 70)


@case(seconds=120)
def many_shapes(scene: Scene) -> str:
    with scene.worker():
        for first in range(0, 1_000, WAVE):
            tasks.own_shape.start_many((number,) for number in range(first, first + WAVE))
            scene.until_count(tasks.own_shape, first + WAVE, "waiting", "failed")
        emit_many([tasks.Reading(sensor=-1)] * 1_000)
        for first in range(0, 1_000, WAVE):
            levels = {f"n{number}": 1 for number in range(first, first + WAVE)}
            emit(tasks.Reading(sensor=-1, levels=levels))
            scene.until_ended(tasks.own_shape, first + WAVE)
        return scene.ending(tasks.own_shape, 1_000)


@case(seconds=300)
def catch_up(scene: Scene) -> str:
    schedule("report", tasks.consumer, Cron("* * * * * *", catch_up=10_000), "x" * 200_000)
    scene.sql("UPDATE durable_tasks_schedule SET next_tick = next_tick - interval '3 hours'")
    with scene.worker():
        scene.until_ended(tasks.consumer, 10_000)
        unschedule("report")
        return scene.ending(tasks.consumer, scene.count(tasks.consumer), 200_000)


@case(seconds=240)
def large_history(scene: Scene) -> str:
    """Two histories of 400 MB that were stored under a higher limit. One goes on, one is ended."""
    pages, size = 100, 4 * MB
    with scene.roomy_worker(MAX_HISTORY_BYTES=1_000 * MB):
        resumed, dropped = (tasks.hoarder.start(key, pages, size) for key in ("go", "never"))
        scene.until_count(tasks.hoarder, 2, "waiting")
    with scene.worker(cap_mb=600):
        emit(Ping(key="go"))
        scene.until_ended(tasks.hoarder, 1)
        dropped.cancel()
        scene.until_ended(tasks.hoarder, 2)
        # Its compensation cannot run, which is a failure. Cancelling that needs no history.
        if dropped.status() == Status.FAILED:
            dropped.cancel()
        scene.until_count(tasks.hoarder, 1, "cancelled")
    ending = "1 succeeded"
    if resumed.status() == Status.FAILED:
        ((error,),) = scene.sql(
            "SELECT error FROM durable_tasks_execution WHERE id = %s", resumed.id
        )
        require("MAX_HISTORY_BYTES" in error, f"the failure names its limit: {error:.200}")
        with scene.roomy_worker(MAX_HISTORY_BYTES=1_000 * MB):
            resumed.retry()
            scene.until_ended(tasks.hoarder, 2)
        ending = "1 failed naming MAX_HISTORY_BYTES and succeeded once that was raised"
    require(resumed.result(timeout=0) == pages * size, "it returns the size of its pages")
    return f"{ending}, 1 cancelled"


@case(seconds=90)
def hung_steps(scene: Scene) -> str:
    with scene.worker() as worker:
        require(worker.health() == 200, "the worker is healthy at first")
        for first in range(0, 400, WAVE):
            tasks.hanger.start_many([()] * WAVE)
            scene.until_ended(tasks.hanger, first + WAVE)
        health, threads = worker.health(), worker.threads()
    errors = scene.sql("SELECT error FROM durable_tasks_execution WHERE task_name = 'hanger'")
    refused = sum("MAX_ABANDONED_THREADS" in str(error) for (error,) in errors)
    found = f"{refused} failed naming MAX_ABANDONED_THREADS, {threads} threads, health {health}"
    require(refused and threads < 200 and health == 503, f"a limit stops them: {found}")
    timed_out = sum("StepTimeout" in str(e) and "MAX_ABANDONED" not in str(e) for (e,) in errors)
    require(refused + timed_out == 400, "the others time out")
    return f"{timed_out} timed out, {found}"


@case(seconds=120)
def triggered_backlog(scene: Scene) -> str:
    """The backlog would take hours, so it only has to be whole, within its limit and moving."""
    with scene.worker():
        emit_many([tasks.Job(tenant="busy", seconds=1)] * 20_000)
        emit(tasks.Job(tenant="other", seconds=0))
        results = "SELECT result FROM durable_tasks_execution WHERE finished_at IS NOT NULL"
        scene.until_bystander("other tenant", lambda: ('"other"',) in scene.sql(results))
        done = scene.count(tasks.tenant_job, "succeeded")
        scene.until_count(tasks.tenant_job, done + 3, "succeeded")
        require(scene.count(tasks.tenant_job) == 20_001, "each event starts one execution")
        require(scene.count(tasks.tenant_job, "running") <= 1, "the limit holds")
        require(not scene.count(tasks.tenant_job, "failed"), "none fails")
    return "20,000 started, and run one at a time"


@case()
def hung_limit_key(scene: Scene) -> str:
    with scene.worker():
        emit(tasks.Lookup(answers_at=time.time() + HOLD_SECONDS))
        return scene.ending(tasks.slow_key, 1)
