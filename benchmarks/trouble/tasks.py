"""The bystanders and the troublemakers. They use the public API alone."""

import threading
import time

from django.db import connection

from durable_tasks import Context, Event, Limit, Retry, task

# Just under the default MAX_VALUE_BYTES.
LARGEST = 4_190_000
IN_VALUES = 2_000


class Ping(Event, name="ping"):
    key: str
    text: str = ""


class Reading(Event, name="reading"):
    sensor: int
    levels: dict[str, int] = {}


class Job(Event, name="job"):
    tenant: str
    seconds: float


class Lookup(Event, name="lookup"):
    answers_at: float


@task(name="bystander.step")
def one_step(ctx: Context) -> None:
    ctx.step("step", int)


@task(name="bystander.sleep")
def short_sleep(ctx: Context) -> None:
    ctx.sleep("sleep", 0.2)


@task(name="bystander.event")
def own_event(ctx: Context) -> None:
    key = str(ctx.execution_id)
    echo = ctx.subscribe("echo", Ping.where(key=key))
    ctx.emit("ping", Ping(key=key))
    echo.wait()


@task(name="booker")
def booker(ctx: Context) -> None:
    go = ctx.subscribe("go", Ping.where(key="go"))
    ctx.using(atomic=True).step("book", _query, "INSERT INTO trouble_line VALUES (1)")
    go.wait()


@task(name="listener")
def listener(ctx: Context, busy_seconds: float) -> int:
    go = ctx.subscribe("go", Ping.where(key="go"))
    ctx.step("work", time.sleep, busy_seconds)
    return len(go.wait().text)


@task(name="producer")
def producer(ctx: Context, size: int) -> str:
    return "x" * size


@task(name="consumer")
def consumer(ctx: Context, text: str) -> int:
    return len(text)


@task(name="mapper")
def mapper(ctx: Context, count: int) -> int:
    return sum(map(len, ctx.map("parts", producer, [LARGEST] * count, concurrency=4)))


@task(name="builder")
def builder(ctx: Context) -> str:
    ctx.wait_for_event("go", Ping.where(key="go"))
    return "x" * LARGEST


@task(name="watcher")
def watcher(ctx: Context) -> int:
    return len(ctx.invoke("build", builder.using(dedupe_key="shared")))


@task(name="long-list")
def long_list(ctx: Context, number: int) -> None:
    sensors = list(range(number * IN_VALUES, (number + 1) * IN_VALUES))
    ctx.wait_for_event("reading", Reading.where(sensor__in=sensors))


@task(name="own-shape")
def own_shape(ctx: Context, number: int) -> None:
    ctx.wait_for_event("reading", Reading.where(**{f"levels__n{number}": 1}))


@task(name="hoarder")
def hoarder(ctx: Context, key: str, pages: int, size: int) -> int:
    total = sum(len(ctx.step("page", lambda: "x" * size)) for _ in range(pages))
    ctx.wait_for_event("go", Ping.where(key=key))
    return total


@task(name="hanger", retry=Retry(attempts=1))
def hanger(ctx: Context) -> None:
    ctx.using(timeout=0.2).step("hang", _hang)


@task(name="tenant-job", on=Job, concurrency=Limit(1, key=lambda event: event.tenant))
def tenant_job(ctx: Context, event: Job) -> str:
    ctx.step("work", time.sleep, event.seconds)
    return event.tenant


def _slow_key(event: Lookup) -> str:
    time.sleep(max(event.answers_at - time.time(), 0))
    return "group"


@task(name="slow-key", on=Lookup, concurrency=Limit(1, key=_slow_key))
def slow_key(ctx: Context, event: Lookup) -> None:
    pass


def _query(statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)


def _hang() -> None:
    _query("SELECT 1")
    threading.Event().wait()
