"""An async task is a task: deploys, children, options, middleware and signals work as for any."""

import asyncio
import functools
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import connection
from django.utils import translation

from durable_tasks import (
    Cancelled,
    ChildFailed,
    Debounce,
    Limit,
    Middleware,
    PermanentError,
    Rate,
    Status,
    emit,
    schedule,
    signals,
    task,
)
from durable_tasks.models import Execution
from tests.side.async_steps import anote, strictly_and_in_a_worker
from tests.support.engine.registries import own_tasks
from tests.support.events import Decided, Nudged, Replied
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db


@task
async def double(ctx, number):
    if number < 0:
        raise PermanentError("negative")
    await ctx.sleep("think", 0)
    return 2 * number


def plain(ctx):
    box = ctx.listen("box", Replied)
    got = [ctx.step("note", note, "first"), ctx.invoke("child", double, 1), ctx.patched("patch")]
    spawned = ctx.spawn("note", note, "spawned")
    got += [spawned.result(), box.wait().text, ctx.map("map", double, [2])]
    got += [ctx.wait_for_any("race", decided=Decided, timeout="9h").key, box.wait().text]
    return [*got, ctx.step("note", note, "last")]


async def awaited(ctx):
    box = await ctx.listen("box", Replied)
    got = [await ctx.step("note", note, "first"), await ctx.invoke("child", double, 1)]
    got.append(await ctx.patched("patch"))
    spawned = await ctx.spawn("note", note, "spawned")
    got += [await spawned.result(), (await box.wait()).text, await ctx.map("map", double, [2])]
    got.append((await ctx.wait_for_any("race", decided=Decided, timeout="9h")).key)
    return [*got, (await box.wait()).text, await ctx.step("note", note, "last")]


@contextmanager
def deployed(body):
    with own_tasks(keep=lambda each: each is double):
        yield task(name="changing")(body)


@pytest.mark.parametrize("bodies", [(plain, awaited), (awaited, plain)], ids=["to async", "back"])
def test_a_deploy_changes_the_kind_of_body_at_each_wait(durable, bodies):
    with deployed(bodies[0]) as changing:
        handle = changing.start()
        durable.drain()
    for body, event in zip(
        bodies[::-1] * 2, [Replied(text="a"), Decided(), Replied(text="b")], strict=False
    ):
        assert handle.status() == Status.WAITING
        with deployed(body):
            emit(event)
            durable.drain(replay_each_step=True)

    assert handle.result(0) == ["first", 2, True, "spawned", "a", [4], "decided", "b", "last"]
    assert notes() == ["first", "spawned", "last"]


def test_both_kinds_of_body_write_the_same_records(durable):
    histories = []
    for body in (plain, awaited):
        with deployed(body) as changing:
            handle = changing.start()
            durable.drain()
            for event in (Replied(), Decided(), Replied()):
                emit(event)
                durable.drain()
        steps = Execution.objects.get(id=handle.id).steps.order_by("id")
        histories.append(list(steps.values_list("key", "occurrence", "ordinal", "kind", "status")))

    assert histories[0] == histories[1]
    assert handle.status() == Status.SUCCEEDED


def test_a_deploy_gathers_what_a_plain_body_did_one_by_one(durable):
    def one_by_one(ctx):
        for name in "abc":
            ctx.step("send", note, f"sent {name}")
            ctx.sleep("cool", "1h")
            ctx.step("check", note, f"checked {name}")

    async def all_at_once(ctx):
        async def one(name):
            await ctx.step("send", note, f"sent {name}")
            await ctx.sleep("cool", "1h")
            return await ctx.step("check", note, f"checked {name}")

        return await asyncio.gather(*map(one, "abc"))

    with deployed(one_by_one) as changing:
        handle = changing.start()
        durable.advance("90m")
    with deployed(all_at_once):
        durable.advance("2h")

    assert handle.result(0) == [f"checked {name}" for name in "abc"]
    assert len(notes()) == 6


@strictly_and_in_a_worker
def test_children_of_either_kind_end_each_in_its_own_way(settle):
    @task
    def middle(ctx, number):
        return ctx.map("map", double, [number])

    @task
    async def parent(ctx):
        good, bad = ctx.invoke("child", middle, 1), ctx.invoke("child", double, -1)
        result, error = await asyncio.gather(good, bad, return_exceptions=True)
        doomed = await ctx.start("doomed", double.using(delay="1h"), 1)
        await doomed.cancel("no need")
        ended = await ctx.wait_for_all("end", doomed=doomed)
        return result, isinstance(error, ChildFailed), ended["doomed"].status == Status.CANCELLED

    handle = parent.start()
    settle()

    assert handle.result(0) == ([2], True, True)


def test_a_trigger_and_schedules_start_it(durable):
    async def triggered(ctx, event):
        await ctx.step("note", anote, f"decided by {event.by}")

    async def hourly(ctx, text="cron"):
        await ctx.step("note", anote, text)

    with own_tasks():
        task(on=Decided.where(by="me"))(triggered)
        schedule("other", task(cron="0 * * * *")(hourly), "0 * * * *", "scheduled")
        durable.drain()
        emit(Decided(by="me"))
        durable.advance("1h")

    assert sorted(notes()) == ["cron", "decided by me", "scheduled"]


def test_a_rate_and_debouncing_hold_it_back(durable):
    async def visit(ctx, name):
        await ctx.step("enter", anote, name)

    with own_tasks():
        paced = task(name="paced", rate=Rate(1, "1h"))(visit)
        calm = task(name="calm")(visit).using(debounce=Debounce("key", wait="30m"))
        for number in "12":
            paced.start(f"paced {number}")
            calm.start(f"calm {number}")
        durable.advance("61m")

    assert notes() == ["paced 1", "calm 2", "paced 2"]


@pytest.mark.django_db(transaction=True)
def test_a_run_that_holds_no_thread_still_counts_for_its_limit():
    async def running():
        return await Execution.objects.filter(status=Status.RUNNING).acount()

    async def alone(ctx):
        return await asyncio.gather(*(ctx.step("look", running) for _ in range(2)))

    with own_tasks():
        handles = task(concurrency=Limit(1))(alone).start_many([()] * 3)
        call_command("run_durable_worker", "--burst", "--concurrency", "2")

    assert [handle.result(0) for handle in handles] == [[1, 1]] * 3


def test_a_deadline_cancels_it(durable):
    @task(deadline="1h")
    async def late(ctx):
        try:
            await asyncio.gather(ctx.sleep("a", "2h"), ctx.wait_for_event("b", Nudged))
        except Cancelled as cancelled:
            await ctx.step("undo", note, cancelled.reason)

    handle = late.start()
    durable.advance(timedelta(hours=1, seconds=1))

    assert (handle.status(), notes()) == (Status.CANCELLED, ["it passed its deadline"])


def test_an_async_test_starts_and_drains_it(durable):
    async def test():
        handle = await double.astart(2)
        await durable.adrain()
        return await handle.aresult(0)

    assert async_to_sync(test)() == 4


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_decorated_body_is_still_async(durable, kind):
    async def body(ctx):
        return await ctx.step("note", note, "ran")

    def passing(ctx):
        return body(ctx)

    async def awaiting(ctx):
        return await body(ctx)

    wrapper = functools.wraps(body)(passing if kind == "plain" else awaiting)
    handle = task(name=f"decorated {kind}")(wrapper).start()
    durable.drain()

    assert handle.result(0) == "ran"


@strictly_and_in_a_worker
def test_signals_are_sent_once_and_their_receivers_can_query(settle):
    def receive(signal, key="", **kwargs):
        note(f"{names[signal]} {key}".strip())

    @task
    async def announced(ctx):
        await asyncio.gather(ctx.step("step", int), ctx.wait_for_any("race", nudged=Nudged))

    names = {
        getattr(signals, name): name
        for name in ("execution_started", "step_finished", "race_settled", "execution_finished")
    }
    for signal in names:
        signal.connect(receive)
    try:
        announced.start()
        settle()
        emit(Nudged())
        settle()
    finally:
        for signal in names:
            signal.disconnect(receive)

    assert notes() == [
        "execution_started",
        "step_finished step",
        "race_settled race",
        "execution_finished",
    ]


colour = ContextVar("colour", default="none")


@strictly_and_in_a_worker
def test_each_coroutine_has_its_own_context_variables_and_so_have_its_steps(settle):
    def look():
        return colour.get(), translation.get_language()

    async def alook():
        return look()

    @task
    async def painted(ctx):
        async def paint(name, language):
            colour.set(name)
            with translation.override(language):
                seen = {await ctx.step("look", look), await ctx.step("alook", alook), look()}
            return sorted(seen)

        return await asyncio.gather(paint("red", "de"), paint("blue", "fr")), look()

    handle = painted.start()
    settle()

    assert handle.result(0) == ([[("red", "de")], [("blue", "fr")]], ("none", "en-us"))


class Language(Middleware):
    """The manual's example."""

    def capture(self):
        return {"language": translation.get_language()}

    def around(self, execution, captured):
        return translation.override(captured.get("language"))


class Tenant(Middleware):
    """As django-tenants does, it keeps the tenant on the thread's connection."""

    def capture(self):
        return {"tenant": tenant()}

    @contextmanager
    def around(self, execution, captured):
        before, connection.tenant = tenant(), captured["tenant"]
        try:
            yield
        finally:
            connection.tenant = before


class Querying(Middleware):
    def capture(self):
        return {"notes": len(notes())}


def tenant():
    return getattr(connection, "tenant", "public")


@strictly_and_in_a_worker
def test_a_middleware_s_language_is_in_force_in_every_turn_step_and_child(settle, settings):
    settings.DURABLE_TASKS = {"MIDDLEWARE": [f"{__name__}.Language"]}

    async def language():
        return translation.get_language()

    @task
    async def child(ctx):
        return await language()

    @task
    async def parent(ctx):
        async def after(call):
            return [await call, await language()]

        seen = await asyncio.gather(
            after(ctx.step("plain", translation.get_language)),
            after(ctx.step("async", language)),
            after(ctx.invoke("child", child)),
        )
        return [*seen, [await language(), await ctx.invoke("child", child)]]

    with translation.override("de"):
        handle = parent.start()
    settle()

    assert handle.result(0) == [["de", "de"]] * 4


@strictly_and_in_a_worker
def test_a_tenant_on_the_connection_reaches_steps_and_children(settle, settings):
    settings.DURABLE_TASKS = {"MIDDLEWARE": [f"{__name__}.Tenant"]}

    @task
    def child(ctx):
        return tenant()

    @task
    async def parent(ctx):
        return await asyncio.gather(ctx.step("step", tenant), ctx.invoke("child", child))

    with Tenant().around(None, {"tenant": "acme"}):
        handle = parent.start()
    settle()

    assert handle.result(0) == ["acme", "acme"]


def test_a_middleware_may_query_when_it_captures_for_a_child(durable, settings):
    settings.DURABLE_TASKS = {"MIDDLEWARE": [f"{__name__}.Querying"]}

    @task
    async def parent(ctx):
        return await ctx.invoke("child", double, 1), await ctx.map("map", double, [2])

    handle = parent.start()
    durable.drain()

    assert handle.result(0) == (2, [4])
