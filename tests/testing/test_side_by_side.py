"""The kit's stubs, crashes, strictness and inspection, where calls overlap."""

import asyncio
import gc
from itertools import count

import pytest
from asgiref.sync import sync_to_async
from django.test import TestCase, TransactionTestCase

from durable_tasks import PermanentError, StepFailed, current_step, emit, task
from durable_tasks.testing import DurableTestMixin
from tests.support.events import Decided
from tests.support.notes import note, notes
from tests.testing.chats import (  # noqa: F401
    achat,
    anote,
    astream,
    chat,
    nothing_is_left_over,
    stream,
)


async def async_note(text):
    return await anote(text)


@task
async def gathers(ctx):
    spawned = await ctx.spawn("spawned", note, "spawned")
    both = await asyncio.gather(
        ctx.step("plain", note, "plain"), ctx.step("async", async_note, "async")
    )
    return [*both, await spawned.result()]


def test_each_kind_of_step_can_be_stubbed(durable):
    async def double(text):
        return await anote(2 * text)

    durable.stub_step("plain", side_effect=double)
    durable.stub_step("async", side_effect=lambda text: note(text.upper()))
    spawned = durable.stub_step("spawned", "stubbed")
    handle = gathers.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == ["plainplain", "ASYNC", "stubbed"]
    spawned.assert_called_once_with("spawned")


def test_an_async_stub_is_cancelled_like_the_step(durable):
    durable.stub_step("model", side_effect=astream)
    handle = chat.start("stream", True)
    durable.drain()

    assert (handle.result(), notes()) == ("stop", ["began", "closed"])


@pytest.mark.parametrize("key", ["spawned", "plain", "async"])
def test_each_kind_of_step_can_crash(durable, key):
    durable.crash_after(key)
    handle = gathers.start()
    durable.drain()

    assert (handle.result(), notes().count(key)) == (["plain", "async", "spawned"], 2)


def test_a_crash_gives_a_plain_sibling_no_chance_to_react(durable):
    @task
    def body(ctx):
        model = ctx.spawn("model", stream)
        ctx.spawn("quick", int).result()
        model.cancel()

    durable.crash_after("quick")
    body.start()
    durable.drain()
    assert notes() == ["began", "began", "closed"]


def test_strict_mode_finds_a_changing_key_behind_an_open_spawn(durable):
    numbers = count()

    @task
    def body(ctx):
        ctx.spawn("held", int)
        ctx.step(f"step {next(numbers)}", int)

    durable.hold_step("held")
    body.start()
    with pytest.raises(AssertionError, match="did not repeat the step 'step 0'"):
        durable.drain(replay_each_step=True)


def test_strict_mode_finds_changing_arguments_in_a_gather(durable):
    numbers = count()

    @task
    async def body(ctx):
        await asyncio.gather(ctx.step("a", int, next(numbers)), ctx.sleep("b", "1h"))

    body.start()
    with pytest.raises(AssertionError, match="'a' was replayed with other arguments"):
        durable.drain(replay_each_step=True)


def test_a_limit_unwinds_an_async_body_and_stops_its_steps(durable, caplog):
    unwound = []

    @task
    async def body(ctx):
        await ctx.spawn("model", astream)
        await ctx.spawn("plain", stream)
        try:
            while True:
                await ctx.step("again", int)
        finally:
            unwound.append(True)

    durable.limits.calls = 3
    body.start()
    with pytest.raises(AssertionError, match=r"durable\.limits\.calls"):
        durable.drain()
    assert unwound
    gc.collect(1)
    assert notes().count("began") == notes().count("closed")
    assert caplog.messages == []


def test_the_test_runner_s_failure_comes_out_of_a_spawned_step(durable):
    @task
    def body(ctx):
        ctx.spawn("model", stream)
        ctx.spawn("fails", lambda: pytest.fail(current_step().key)).result()

    body.start()
    with pytest.raises(pytest.fail.Exception, match="fails"):
        durable.drain()


def test_history_and_open_branches(durable):
    def fail():
        raise PermanentError("no")

    @task
    async def body(ctx):
        good, bad = await ctx.spawn("good", int, 7), await ctx.spawn("bad", fail)
        held = await ctx.spawn("held", int)
        await ctx.wait_for_all("ended", good=good, bad=bad)
        waits = [
            asyncio.ensure_future(ctx.wait_for_all("all", done=good, slow=held)),
            asyncio.ensure_future(ctx.wait_for_any("any", never=Decided.where(approval=9))),
        ]
        await ctx.wait_for_event("go", Decided)
        for wait in waits:
            wait.cancel()
        await held.cancel()
        await ctx.sleep("rest", "1h")

    durable.hold_step("held")
    handle = body.start()
    durable.drain()
    branches = {branch.key: branch.description for branch in durable.waiting_for(handle)}
    assert sorted(branches) == ["go", "never", "slow"]
    assert branches["slow"] == "the end of the step 'held'"

    emit(Decided())
    durable.drain()
    assert durable.waiting_for(handle) == []
    history = {(entry.kind, entry.key): entry for entry in durable.history(handle)}
    ended = history["wait_for_all", "ended"].result
    assert ended["good"].result() == 7
    with pytest.raises(StepFailed, match="no"):
        ended["bad"].result()
    assert [
        (history[call].status, history[call].result)
        for call in [("race", "any"), ("wait_for_all", "all"), ("step", "held"), ("cancel", "held")]
    ] == [("closed", None), ("closed", None), ("failed", None), ("succeeded", None)]


class InBothTestCases(DurableTestMixin):
    async def test_from_an_async_test(self):
        stopped = await chat.astart("astream", True)
        await self.durable.adrain()
        also = await achat.astart("stream", True)
        await self.durable.adrain()
        self.durable.hold_step("model")
        late = await achat.astart("astream")
        await self.durable.aadvance("30s")

        assert [await each.aresult() for each in (stopped, also, late)] == [
            "stop",
            "stop",
            "timeout",
        ]
        assert await sync_to_async(notes)() == ["began", "closed"] * 2


class TestInATransaction(InBothTestCases, TestCase):
    pass


class TestOutsideOne(InBothTestCases, TransactionTestCase):
    pass
