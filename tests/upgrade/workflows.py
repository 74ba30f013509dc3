"""Tasks that both revisions run. Each listens for the notes that bear its key."""

import asyncio
import os
import threading

from django.db import connection

from durable_tasks import Cancelled, Event, Limit, task

NAP_SECONDS = 4


class Note(Event, name="note"):
    key: str
    label: str
    padding: str = ""


class Order(Event, name="order"):
    tenant: int
    label: str


def notes(key):
    return Note.where(key=key)


@task(name="single")
def single(ctx, key, timeout=None):
    return ctx.wait_for_event("note", notes(key), timeout=timeout).label


@task(name="handle")
def handle(ctx, key):
    note = ctx.subscribe("note", notes(key))
    ctx.wait_for_event("gate", notes("gate"))
    return note.wait().label


@task(name="race")
def race(ctx, key, timeout="1h"):
    return ctx.wait_for_any("race", a=notes(f"{key} a"), b=notes(f"{key} b"), timeout=timeout).key


@task(name="late-race")
def late_race(ctx, key):
    a, b = (ctx.subscribe(side, notes(f"{key} {side}")) for side in "ab")
    ctx.wait_for_event("gate", notes("gate"))
    return ctx.wait_for_any("race", a=a, b=b).key


@task(name="quorum")
def quorum(ctx, key):
    return list(ctx.wait_for_all("all", a=notes(f"{key} a"), b=notes(f"{key} b")))


@task(name="mailbox")
def mailbox(ctx, key):
    return _read(ctx.listen("inbox", notes(key)))


@task(name="look-back")
def look_back(ctx, key):
    return ctx.wait_for_event("note", notes(key).since(ctx.created_at)).label


@task(name="late-reader")
def late_reader(ctx, key):
    ctx.wait_for_event("gate", notes("gate"))
    return _read(ctx.listen("inbox", notes(key).since(ctx.created_at)))


@task(name="two-look-backs")
def two_look_backs(ctx, key):
    """One wait subscribes both in one transaction, so they always share a batch."""
    older, newer = notes(key).since("1h"), notes(key).since(ctx.created_at)
    found = ctx.wait_for_all("both", older=older, newer=newer)
    return [found["older"].label, found["newer"].label]


@task(name="item")
def item(ctx, key):
    note = ctx.wait_for_event("note", notes(key).since("1h"))
    return note.label + note.padding


@task(name="parent")
def parent(ctx, key):
    return ctx.invoke("child", item, key).rstrip()


@task(name="map")
def map_(ctx, key):
    keys = [f"{key} {number}" for number in range(4)]
    return [label.rstrip() for label in ctx.map("items", item, keys, concurrency=2)]


@task(name="nap")
def nap(ctx, key):
    began = ctx.now("began")
    ctx.sleep("nap", NAP_SECONDS)
    return (ctx.now("woke") - began).total_seconds() >= NAP_SECONDS


@task(name="interrupted")
def interrupted(ctx, key):
    return ctx.step("work", _hang_if_told)


@task(name="steps")
def steps(ctx, key):
    for part in ("first", "second", "third"):
        _write(ctx, key, part)
        ctx.sleep("rest", 0.05)
    return "done"


@task(name="booking")
def booking(ctx, key):
    _write(ctx, key, "reserve")
    try:
        ctx.invoke("child", item, key)
    except Cancelled:
        _write(ctx, key, "release")
        raise


@task(name="fulfil", on=Order, concurrency=Limit(1, key=lambda order: order.tenant))
def fulfil(ctx, order):
    alone = ctx.using(atomic=True).step("fulfil", _is_alone, order.tenant)
    return order.label if alone else f"{order.label} ran beside another"


# Today's code has rewritten this one, with calls that the release does not have.
if os.environ.get("UPGRADE_REWRITTEN"):

    @task(name="rewritten")
    async def rewritten(ctx, key):
        await (await ctx.using(atomic=True).spawn("reserve", _insert, key, "reserve")).result()
        inbox = await ctx.listen("inbox", notes(f"{key} inbox"))
        first = await inbox.wait()
        try:
            winner, extra = await asyncio.gather(
                ctx.wait_for_any("race", a=notes(f"{key} a"), b=notes(f"{key} b"), timeout="1h"),
                ctx.step("extra", str, "async"),
            )
            child = await ctx.invoke("child", item, key)
        except Cancelled:
            await _write(ctx, key, "release")
            raise
        await _write(ctx, key, "ship")
        return [first.label, winner.key, child, (await inbox.wait()).label, extra]

else:

    @task(name="rewritten")
    def rewritten(ctx, key):
        _write(ctx, key, "reserve")
        inbox = ctx.listen("inbox", notes(f"{key} inbox"))
        first = inbox.wait()
        winner = ctx.wait_for_any("race", a=notes(f"{key} a"), b=notes(f"{key} b"), timeout="1h")
        child = ctx.invoke("child", item, key)
        return [first.label, winner.key, child, inbox.wait().label]


def _read(inbox):
    labels = []
    while (label := inbox.wait().label) != "end":
        labels.append(label)
    return labels


def _hang_if_told():
    if os.environ.get("UPGRADE_HANG"):
        threading.Event().wait()
    return "done"


def _write(ctx, key, part):
    return ctx.using(atomic=True).step(part, _insert, key, part)


def _insert(key, part):
    with connection.cursor() as cursor:
        row = [key, part, os.environ["UPGRADE_REVISION"]]
        cursor.execute("INSERT INTO effect (key, part, revision) VALUES (%s, %s, %s)", row)


def _is_alone(tenant):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(7, %s), pg_sleep(0.02)", [tenant])
        return cursor.fetchone()[0]
