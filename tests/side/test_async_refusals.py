"""What a replay could not repeat fails the execution at once, and the error names the fix."""

import asyncio
import socket
import sys
import threading

import anyio
import pytest
from asgiref.sync import sync_to_async

from durable_tasks import Retry, Status, UsageError, aemit, task
from durable_tasks.replay.coroutines import loop
from tests.app.models import Note
from tests.side.async_steps import failure, in_a_group, strictly_and_in_a_worker
from tests.support.events import Nudged
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db

A_WAIT, A_STEP = "await ctx.sleep(key, duration)", "await ctx.step(key, fn)"


async def entering(manager):
    async with manager:
        await asyncio.sleep(0)


async def within(scope):
    with scope:
        await anyio.sleep(0)


async def with_a_socket(use):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        await use(ours)


async def querying():
    return Note.objects.count()


async def iterating():
    return [each async for each in Note.objects.all()]


REFUSED = {
    "sleep": (lambda: asyncio.sleep(0.001), A_WAIT),
    "sleep in a group": (lambda: in_a_group(asyncio.sleep(0.001)), A_WAIT),
    "timeout": (lambda: entering(asyncio.timeout(1)), A_WAIT),
    "timeout_at": (lambda: entering(asyncio.timeout_at(1)), A_WAIT),
    "wait_for": (lambda: asyncio.wait_for(asyncio.Future(), 1), A_WAIT),
    "wait": (lambda: asyncio.wait([asyncio.Future()], timeout=1), A_WAIT),
    "anyio.sleep": (lambda: anyio.sleep(0.001), A_WAIT),
    "anyio.move_on_after": (lambda: within(anyio.move_on_after(1)), A_WAIT),
    "anyio.fail_after": (lambda: within(anyio.fail_after(1)), A_WAIT),
    "anyio's deadline": (lambda: within(anyio.CancelScope(deadline=1)), A_WAIT),
    "to_thread": (lambda: asyncio.to_thread(int), A_STEP),
    "anyio.to_thread": (lambda: anyio.to_thread.run_sync(int), A_STEP),
    "sync_to_async": (lambda: sync_to_async(note)("ran"), A_STEP),
    "any thread": (lambda: sync_to_async(int, thread_sensitive=False)(), A_STEP),
    "acreate": (lambda: Note.objects.acreate(text="ran"), A_STEP),
    "async for": (iterating, A_STEP),
    "the plain ORM": (querying, A_STEP),
    "the plain ORM in a group": (lambda: in_a_group(querying()), A_STEP),
    "aemit": (lambda: aemit(Nudged()), "step"),
    "a stream": (lambda: with_a_socket(lambda s: asyncio.open_connection(sock=s)), A_STEP),
    "a socket": (
        lambda: with_a_socket(lambda s: asyncio.get_running_loop().sock_recv(s, 1)),
        A_STEP,
    ),
    "a subprocess": (lambda: asyncio.create_subprocess_exec(sys.executable, "-V"), A_STEP),
    "a deadlock": (lambda: asyncio.Queue().get(), "Only ctx calls can wake a body"),
}


@pytest.mark.parametrize("what", REFUSED)
def test_it_is_refused_with_the_fix(durable, what):
    use, fix = REFUSED[what]
    threads = set(threading.enumerate())

    @task(retry=Retry(attempts=3, delay="1h"))
    async def careless(ctx):
        await use()

    handle = careless.start()
    durable.drain()

    message = failure(handle)
    assert fix in message
    assert "UsageError" in message
    assert notes() == []
    for thread in set(threading.enumerate()) - threads:
        # anyio keeps a pool for the process, whose threads leave by themselves.
        if not thread.name.startswith("AnyIO"):
            thread.join(5)
            assert not thread.is_alive()


def test_a_timeout_of_none_sets_no_timer(durable):
    @task
    async def unlimited(ctx):
        async with asyncio.timeout(None):
            with anyio.move_on_after(None):
                return await asyncio.wait_for(ctx.step("note", note, "ran"), None)

    handle = unlimited.start()
    durable.drain()

    assert handle.result(0) == "ran"


def test_polling_for_a_step_s_end_is_refused(durable, monkeypatch):
    monkeypatch.setattr(loop, "MAX_CALLBACKS", 200)

    @task
    async def polling(ctx):
        running = asyncio.create_task(ctx.step("note", note, "ran"))
        while not running.done():
            await asyncio.sleep(0)

    handle = polling.start()
    durable.drain()

    assert "Await the task, or an asyncio.Event" in failure(handle)


@strictly_and_in_a_worker
def test_a_deadlock_after_the_last_wait_is_refused(settle):
    @task
    async def stuck(ctx):
        await asyncio.gather(ctx.sleep("nap", 0), asyncio.Event().wait())

    handle = stuck.start()
    settle()

    assert "Only ctx calls can wake a body" in failure(handle)


@pytest.mark.parametrize(
    ("forget", "named"),
    [
        (lambda ctx, _: ctx.step("charge", note, "ran"), "step 'charge'"),
        (lambda ctx, _: ctx.sleep("nap", 1), "sleep 'nap'"),
        (lambda ctx, _: ctx.patched("new"), "'new'"),
        (lambda ctx, _: ctx.continue_as_new(), "continue_as_new"),
        (lambda _, spawned: spawned.cancel(), "'spawned'"),
    ],
)
def test_a_call_that_is_never_awaited_fails_the_execution(durable, forget, named):
    @task
    async def forgetful(ctx):
        forget(ctx, await ctx.spawn("spawned", int))

    handle = forgetful.start()
    durable.drain()

    assert "was never awaited" in failure(handle)
    assert named in failure(handle)
    assert notes() == []


def test_no_step_goes_ahead_of_a_call_that_was_dropped(durable):
    @task
    async def hasty(ctx):
        ctx.sleep("cool-off", "1d")
        await ctx.step("charge", note, "charged")
        await ctx.wait_for_event("nudged", Nudged)

    handle = hasty.start()
    durable.drain()

    assert "The sleep 'cool-off' was never awaited" in failure(handle)
    assert notes() == []


def test_calls_that_are_kept_may_be_awaited_later(durable):
    @task
    async def patient(ctx):
        kept, more = ctx.step("kept", int, "1"), []
        more.extend(map(ctx.step, "ab", [int, int], "23"))
        return await ctx.step("first", int, "0"), await kept, await asyncio.gather(*more)

    handle = patient.start()
    durable.drain(replay_each_step=True)

    assert handle.result(0) == (0, 1, [2, 3])


@pytest.mark.parametrize(
    ("use", "fix"),
    [
        (lambda ctx, call: call.result(), "The step 'model' was never awaited"),
        (lambda ctx, call: call + 1, "The step 'model' was never awaited"),
        (lambda ctx, call: ctx.wait_for_any("race", model=call), "model=await ctx.spawn(key, fn)"),
    ],
)
def test_a_call_that_is_used_in_place_of_its_result_fails_at_once(durable, use, fix):
    @task(retry=Retry(attempts=3, delay="1h"))
    async def forgetful(ctx):
        await use(ctx, ctx.spawn("model", int))

    handle = forgetful.start()
    durable.drain()

    assert fix in failure(handle)


def test_returning_a_call_without_awaiting_it_says_so(durable):
    @task
    async def forgetful(ctx):
        return ctx.step("charge", note, "ran")

    handle = forgetful.start()
    durable.drain()

    assert "Put `await` before the call" in failure(handle)


@pytest.mark.parametrize("made_in", ["the step", "the body"])
def test_a_step_cannot_await_a_call(durable, made_in):
    @task
    async def nested(ctx):
        early = ctx.now() if made_in == "the body" else None

        async def step():
            await (early or ctx.now())

        await ctx.step("outer", step)

    handle = nested.start()
    durable.drain()

    assert "UsageError" in failure(handle)
    assert [entry.key for entry in durable.history(handle)] == ["outer"]


def test_a_thread_of_the_body_s_own_cannot_wake_it(durable):
    @task
    async def threaded(ctx):
        running = asyncio.get_running_loop()
        done = running.create_future()
        thread = threading.Thread(target=running.call_soon_threadsafe, args=(done.set_result, 1))
        thread.start()
        thread.join()
        await asyncio.gather(done, ctx.sleep("nap", "1h"))

    handle = threaded.start()
    durable.drain()

    assert A_STEP in failure(handle)


def test_all_of_that_is_allowed_in_a_step(durable):
    async def free():
        async with asyncio.timeout(20):
            await asyncio.sleep(0.001)
            await asyncio.to_thread(int)
            await Note.objects.acreate(text="ran")

    @task
    async def careful(ctx):
        await ctx.step("free", free)

    handle = careful.start()
    durable.drain()

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["ran"])


def test_an_async_generator_is_no_task():
    async def body(ctx):
        yield

    with pytest.raises(UsageError, match="is a generator"):
        task(body)
