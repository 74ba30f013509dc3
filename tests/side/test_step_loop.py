"""The event loop that the async steps of a process share."""

import asyncio
import sys
import threading
from contextlib import closing

import pytest
from asgiref.sync import sync_to_async
from django.core.cache import caches
from django.db import transaction

from durable_tasks import Status, StepFailed, current_step, task
from durable_tasks.models import Execution, Worker
from tests.app.models import Note
from tests.side.live import AT_ONCE, ONCE, PATIENCE, double, ended, result, soon
from tests.support.sql import query, value


class Client:
    """As an HTTP client with a pool: it is bound to the loop that first used it."""

    def __init__(self):
        self._requests = asyncio.Queue()
        self._connection = None

    async def ask(self, number):
        self._connection = self._connection or asyncio.create_task(self._serve())
        answer = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((number, answer))
        return await asyncio.wait_for(answer, PATIENCE)

    async def _serve(self):
        while True:
            number, answer = await self._requests.get()
            answer.set_result(-number)

    def close(self):
        self._connection.get_loop().call_soon_threadsafe(self._connection.cancel)


def test_one_client_serves_every_kind_of_async_step(settle):
    client = Client()

    @task(retry=ONCE)
    def plain(ctx):
        return [
            ctx.step("first", client.ask, 1),
            ctx.step("second", client.ask, 2),
            ctx.using(atomic=True, timeout="1m").step("atomic", client.ask, 3),
            ctx.spawn("spawned", client.ask, 4).result(),
            ctx.spawn("wrapped", lambda: client.ask(5)).result(),
        ]

    @task(retry=ONCE)
    async def awaiting(ctx):
        return await ctx.step("only", client.ask, 6)

    with closing(client):
        first, second = plain.start(), awaiting.start()
        settle()

    assert (first.result(0), second.result(0)) == ([-1, -2, -3, -4, -5], -6)


def test_no_step_can_end_the_loop_for_the_others(settle):
    async def exits():
        sys.exit(3)

    async def stops_the_loop():
        asyncio.get_running_loop().stop()
        await asyncio.sleep(0)
        return "went on"

    async def cancels_itself():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    @task(retry=ONCE)
    def rude(ctx):
        for fn, error in [(exits, "SystemExit"), (cancels_itself, "CancelledError")]:
            step = ctx.spawn("rude", fn)
            with pytest.raises(StepFailed, match=error):
                step.result()
        return ctx.spawn("stop", stops_the_loop).result(), ctx.step("after", double, 1)

    handle = rude.start()
    settle()

    assert handle.result(0) == ("went on", 2)


def test_a_step_that_blocks_the_loop_is_named_and_the_worker_keeps_its_lease(
    live, settings, caplog
):
    settings.DURABLE_TASKS = {"LEASE": "1s"}
    gate = live.gate()

    async def blocking():
        return gate()

    @task(retry=ONCE)
    def careless(ctx):
        return ctx.spawn("sleeper", blocking).result()

    @task
    def bystander(ctx):
        return ctx.spawn("plain", int, 7).result()

    def warnings():
        return [text for text in caplog.messages if "has blocked the event loop" in text]

    handle = careless.start()
    live.start()
    gate.until_reached()
    before, claim = Worker.objects.get(), Execution.objects.get().claim
    soon(lambda: Worker.objects.get().heartbeat_at > before.heartbeat_at + before.lease)
    assert result(bystander.start()) == 7
    soon(warnings)
    assert Execution.objects.get(id=handle.id).claim == claim
    gate.open()

    assert (result(handle), len(gate.arrivals)) == (1, 1)
    (warning,) = warnings()
    assert f"{careless.name} {handle.id}: the async step 'sleeper'" in warning


def test_orm_calls_of_different_steps_run_at_once_and_their_connections_are_closed(live):
    together = threading.Barrier(4)

    def meet():
        together.wait(PATIENCE)
        return value("SELECT pg_backend_pid()")

    async def through_asgiref():
        return await sync_to_async(meet)()

    async def through_asyncio():
        return await asyncio.to_thread(meet)

    @task(retry=ONCE)
    def meeting(ctx):
        steps = [ctx.spawn("meet", fn) for fn in (through_asgiref, through_asgiref)]
        steps.append(ctx.spawn("meet", through_asyncio))
        return [ctx.step("meet", through_asgiref), *(step.result() for step in steps)]

    def connected(*pids):
        return query("SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s)", list(pids))

    handle = meeting.start()
    worker = live.start(2)
    pids = result(handle)

    assert len(set(pids)) == 4
    soon(lambda: not connected(pids[-1]))
    live.stop(worker)
    soon(lambda: not connected(*pids))


def test_more_steps_than_threads_share_them_without_sharing_a_session(live):
    """Each keeps awaiting until all have made a query, so none may keep the only thread."""
    arrived = set()

    def spoil():
        found = value("SHOW lock_timeout")
        query("SET lock_timeout = '77s'")
        return found, current_step().key

    async def visit(number):
        seen = await sync_to_async(spoil)()
        arrived.add(number)
        while len(arrived) < 3:
            await asyncio.sleep(0.005)
        return seen

    @task(retry=ONCE)
    def crowded(ctx):
        steps = [ctx.spawn(str(number), visit, number) for number in range(3)]
        return [step.result() for step in steps]

    handle = crowded.start()
    live.start(1)

    assert result(handle) == [(value("SHOW lock_timeout"), key) for key in "012"]


def test_a_query_that_hangs_past_the_timeout_gives_up_its_locks_and_its_thread(live):
    row, gate = Note.objects.create(text="row"), live.gate()

    @transaction.atomic
    def update():
        Note.objects.filter(pk=row.pk).update(text=f"attempt {current_step().attempt}")
        if current_step().attempt == 1:
            gate()

    async def work():
        await sync_to_async(update)()

    @task(retry=ONCE)
    async def locking(ctx):
        await ctx.using(timeout="1s", retry=AT_ONCE).step("work", work)

    handle = locking.start()
    live.start(1)

    assert (ended(handle), Note.objects.get().text) == (Status.SUCCEEDED, "attempt 2")


def test_a_gathered_step_keeps_its_timeout_after_its_claim_is_lost(live):
    gate, stopped = live.gate(), threading.Event()

    async def call():
        try:
            await gate.awaited()
        finally:
            stopped.set()

    @task(retry=ONCE)
    async def forced(ctx):
        await ctx.using(timeout="1.5s").step("call", call)

    handle = forced.start()
    live.start()
    gate.until_reached()
    handle.cancel(force=True)

    assert stopped.wait(PATIENCE)


def test_one_task_s_calls_of_to_thread_hold_up_only_its_own(live, shrink):
    shrink("threads per task", 2)
    gate = live.gate()

    @task
    async def greedy(ctx):
        return await asyncio.gather(*(ctx.step("wait", asyncio.to_thread, gate) for _ in range(3)))

    @task
    def innocent(ctx):
        return ctx.step("quick", asyncio.to_thread, int, "7")

    handle = greedy.start()
    live.start()
    gate.until_reached(2)

    assert (result(innocent.start()), len(gate.arrivals)) == (7, 2)
    gate.open()
    assert result(handle) == [1, 1, 1]


def test_a_step_keeps_its_thread_only_while_its_cursor_is_open(live):
    Note.objects.bulk_create(Note(text=text) for text in "abc")
    halfway, afterwards = live.gate(), live.gate()

    async def export():
        texts = []
        async for each in Note.objects.order_by("id").aiterator(chunk_size=1):
            texts.append(each.text)
            await halfway.awaited()
        await afterwards.awaited()
        return texts

    @task(retry=ONCE)
    async def exporting(ctx):
        return await ctx.step("export", export)

    async def count():
        return await Note.objects.acount()

    @task(retry=ONCE)
    async def counting(ctx):
        return await ctx.step("count", count)

    first = exporting.start()
    live.start(1)
    halfway.until_reached()
    second = counting.start()
    soon(lambda: second.status() == Status.RUNNING)
    halfway.open()

    assert result(second) == 3
    afterwards.open()
    assert result(first) == ["a", "b", "c"]


def test_spawned_steps_use_their_thread_s_cache_client_and_not_the_body_s(live):
    clients = []

    @task
    def caching(ctx):
        clients.append(caches["default"])
        for _ in range(3):
            ctx.spawn("use", lambda: clients.append(caches["default"])).result()

    handle = caching.start()
    live.start(1)
    result(handle)

    assert clients[0] is not clients[1] is clients[2] is clients[3]
