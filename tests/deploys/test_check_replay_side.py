"""`check-replay` for bodies that spawn, and for async ones."""

import contextvars

import pytest

from durable_tasks import Status, emit
from durable_tasks.replay.check import check_live
from durable_tasks.testing.driver import KitDriver
from tests.deploys.test_check_replay import every_row
from tests.support.notes import notes

PLAIN = """
@dataclass
class Quote:
    cents: int

@task
def order(ctx):
    quote = ctx.spawn("quote", Quote, 100)
    pack = ctx.spawn("pack", note, "packed")
    ctx.step("book", note, "booked")
    ctx.wait_for_any("race", paid=Paid, packed=pack)
    quote.result()
"""

ASYNC = """
import asyncio

@dataclass
class Quote:
    cents: int

async def sell(ctx):
    ...
    await ctx.step("book", note, "booked")
    await ctx.wait_for_any("race", paid=Paid)

@task
async def order(ctx):
    await asyncio.gather(
        ctx.sleep("rest", "1h"),
        ctx.step("pack", note, "packed"),
        sell(ctx),
        ctx.step("quote", Quote, 100),
    )
"""

BOOK = '    ctx.step("book'


@pytest.fixture
def found(durable, deploy):
    """What the check says of a change, for an execution whose step "pack" has not ended."""

    def check(source, old, new):
        durable.hold_step("pack")
        deploy(source).order.start()
        durable.drain()
        assert old in source
        deploy(source.replace(old, new))
        before = every_row()
        [(_, finding)] = check_live()
        assert (every_row(), notes()) == (before, ["booked"])
        if finding is None:
            return None, None, ""
        verdict = "breaks" if finding.breaks else "unchecked" if finding.unchecked else "note"
        return verdict, finding.key, finding.message

    return check


@pytest.mark.parametrize(
    ("old", "new", "verdict", "key", "message"),
    [
        ('"booked"', '"reserved"', "breaks", "book", "other arguments"),
        ("Quote", "Offer", "breaks", "quote", "RENAMED_TYPES"),
        (BOOK, f"    ctx.step('new', note, 'new')\n{BOOK}", "note", "new", "new step call"),
        (BOOK, f"    ctx.spawn('new', note, 'new')\n{BOOK}", "note", "new", "new step call"),
        (BOOK, f"    ctx.spawn('new', int).result()\n{BOOK}", "unchecked", "new", "see past"),
        (BOOK, f"    raise OSError\n{BOOK}", "breaks", "pack", "OSError"),
        (BOOK, "    #", "unchecked", "race", "dropped the recorded call 'book'"),
    ],
)
def test_a_change_to_a_body_that_spawns(found, old, new, verdict, key, message):
    *where, text = found(PLAIN, old, new)
    assert where == [verdict, key]
    assert message in text


@pytest.mark.parametrize(
    ("old", "new", "verdict", "key", "message"),
    [
        ("Quote", "Offer", "breaks", "quote", "RENAMED_TYPES"),
        ("paid=Paid", "paid=Paid, late=Disputed", "note", "race", "would gain 'late'"),
        ("...", "await ctx.step('new', note, 'new')", "note", "new", "new step call"),
        ("...", "print(await ctx.step('new', int))", "unchecked", "new", "see past"),
        ("...", "await asyncio.gather(ctx.step('new', int))", "unchecked", "new", "see past"),
        ("sell(ctx),", "ctx.step('new', int), sell(ctx),", "note", "new", "new step call"),
        ("...", "await asyncio.sleep(1)", "breaks", "quote", "cannot be replayed"),
        ("...", "if await ctx.patched('p'): await ctx.now()", None, None, ""),
        ('ctx.sleep("rest", "1h"),', "", "unchecked", "quote", "dropped the recorded call 'rest'"),
    ],
)
def test_a_change_to_an_async_body(found, old, new, verdict, key, message):
    *where, text = found(ASYNC, old, new)
    assert where == [verdict, key]
    assert message in text


def test_a_break_below_a_new_awaited_step_is_found(found):
    below = '...\n    await ctx.step("book", note, "booked")'
    new = 'await ctx.step("new", int)\n    await ctx.step("book", note, "reserved")'
    assert found(ASYNC, below, new)[:2] == ("breaks", "book")


@pytest.fixture
def checked_all_along(durable, monkeypatch):
    """Runs the check after every commit of a run. Gives what it has said."""
    said, execute = [], KitDriver.execute

    def execute_and_check(driver, command):
        reply = execute(driver, command)
        with driver._as_engine():
            said.extend(each for _, each in contextvars.Context().run(list, check_live()))
        return reply

    monkeypatch.setattr(KitDriver, "execute", execute_and_check)
    return said


LIFE = """
import asyncio

FIXED = []

def flaky():
    current_step().checkpoint(1)
    if current_step().attempt == 1:
        raise OSError

def broken():
    if not FIXED:
        raise PermanentError("no")

async def for_ever():
    await asyncio.Event().wait()

@task(retry=Retry(delay="1m"))
def plain(ctx):
    slow, later = ctx.spawn("slow", for_ever), ctx.spawn("flaky", flaky)
    bad = ctx.spawn("bad", broken)
    ctx.using(atomic=True).step("own", int)
    ctx.wait_for_any("race", slow=slow, timeout=0)
    slow.cancel()
    later.result(timeout="1h")
    bad.result()
    try:
        ctx.spawn("last", flaky)
        ctx.wait_for_event("paid", Paid)
    except Cancelled:
        ctx.sleep("undo", "1m")

@task(retry=Retry(delay="1m"))
async def concurrent(ctx):
    room = asyncio.Semaphore(1)

    async def queued(key, fn):
        async with room:
            await ctx.step(key, fn)

    async def beside():
        await ctx.step("flaky", flaky)
        await ctx.sleep("nap", "5m")

    losers = [ctx.step("slow", for_ever), ctx.wait_for_event("lost", Refunded)]
    losers = [asyncio.ensure_future(each) for each in losers]
    await ctx.step("first", int)
    await ctx.now()
    for each in losers:
        each.cancel()
    async with asyncio.TaskGroup() as group:
        for work in (beside(), queued("bad", broken), queued("next", flaky)):
            group.create_task(work)
    try:
        await asyncio.gather(ctx.step("last", flaky), ctx.wait_for_event("paid", Paid))
    except Cancelled:
        await ctx.sleep("undo", "1m")
"""


@pytest.mark.parametrize("name", ["plain", "concurrent"])
def test_unchanged_code_passes_at_every_point_of_a_life(durable, deploy, checked_all_along, name):
    shop = deploy(LIFE)
    handle = getattr(shop, name).start()
    durable.advance("10m")
    assert handle.status() == Status.FAILED
    shop.FIXED.append(True)
    handle.retry()
    durable.hold_step("last")
    durable.advance("20m")
    assert durable.waiting_for(handle) == ["paid"]
    handle.cancel()
    durable.advance("2m")

    assert handle.status() == Status.CANCELLED
    assert len(checked_all_along) > 20
    assert set(checked_all_along) == {None}


SEQUENCE = """
@task
{define} order(ctx):
    box = {wait}ctx.listen("box", Paid)
    {wait}ctx.step("book", note, "booked")
    {wait}box.wait()
    {wait}ctx.sleep("rest", "1h")
    return {wait}ctx.step("ship", note, "shipped")
"""


def test_a_plain_body_may_become_async_and_plain_again(durable, deploy, findings):
    plain = SEQUENCE.format(define="def", wait="")
    concurrent = SEQUENCE.format(define="async def", wait="await ")
    handle = deploy(plain).order.start()
    durable.drain()
    shop = deploy(concurrent)
    assert findings() == []
    emit(shop.Paid())
    durable.drain()
    deploy(plain)
    assert findings() == []
    durable.advance("1h")
    assert (handle.result(), notes()) == ("shipped", ["booked", "shipped"])
