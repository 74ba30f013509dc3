"""Entities that answer messages and end when idle, and a task that sends them some."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from durable_tasks import (
    AsyncContext,
    AsyncMailbox,
    Context,
    Event,
    ExecutionEnded,
    TimedOut,
    WaitTimeout,
    Winner,
    task,
)
from tests.chaos import trace
from tests.chaos.desks import DESKS, IDLE_SECONDS, TURNS_PER_ROUND, Desk
from tests.chaos.workflows.parts import (
    RETRY,
    acall_out,
    astep,
    call_out,
    require_repair,
    saw,
    step,
)
from tests.chaos.wrong_clock import true_time


class Note(Event, name="note"):
    number: int
    label: str
    side: str
    # "ignore" gets no reply. "fail" fails the execution until its number is repaired.
    wish: str = ""


@task(name="clerk", retry=RETRY)
def clerk(ctx: Context, number: int, first_turn: int = 0) -> int:
    desk, suffix = DESKS[number], _suffix(first_turn)
    inbox = ctx.listen("inbox", Note) if desk.reads == "mailbox" else None
    for turn in range(first_turn, 0 if desk.reads == "nothing" else desk.turns):
        if desk.continues and turn == first_turn + TURNS_PER_ROUND:
            ctx.continue_as_new(number, turn)
        try:
            got = inbox.wait(IDLE_SECONDS) if inbox else _wait(ctx, desk, turn)
        except WaitTimeout as timeout:
            got = timeout.received
        if not (notes := _hear(ctx, turn, got)):
            break
        for note in notes:
            step(ctx, *_work(note, suffix))
            if note.wish != "ignore":
                ctx.reply("answer", note, reply := [note.label, str(ctx.execution_id)])
                saw(ctx, f"the reply to {note.label}", " ".join(reply))
    step(ctx, f"wrap up{suffix}", call_out)
    return number


@task(name="agent", retry=RETRY)
async def agent(ctx: AsyncContext, number: int, first_turn: int = 0) -> int:
    desk, suffix = DESKS[number], _suffix(first_turn)
    inbox = await ctx.listen("inbox", Note) if desk.reads == "mailbox" else None
    for turn in range(first_turn, desk.turns):
        if desk.continues and turn == first_turn + TURNS_PER_ROUND:
            await ctx.continue_as_new(number, turn)
        if not (notes := await (_glance(ctx, inbox, turn) if inbox else _await(ctx, desk, turn))):
            break
        for note in notes:
            await astep(ctx, *_work(note, suffix))
            if note.wish != "ignore":
                await ctx.reply("answer", note, reply := [note.label, str(ctx.execution_id)])
                saw(ctx, f"the reply to {note.label}", " ".join(reply))
    await astep(ctx, f"wrap up{suffix}", acall_out)
    return number


@task(name="courier", retry=RETRY)
def courier(ctx: Context, execution: str, notes: list[Note]) -> list[str]:
    """Returns the labels of those that were accepted."""
    accepted = []
    for note in notes:
        try:
            ctx.send("note", execution, note)
        except ExecutionEnded:
            continue
        accepted.append(note.label)
    ctx.sleep("rest", 0.1)  # So that the sends are replayed, fault or no fault.
    return accepted


def _wait(ctx: Context | AsyncContext, desk: Desk, turn: int) -> Any:
    key = f"turn {turn}"
    if desk.reads == "wait":
        return ctx.wait_for_event(key, Note, IDLE_SECONDS)
    wait = ctx.wait_for_any if desk.reads == "race" else ctx.wait_for_all
    return wait(key, a=Note.where(side="a"), b=Note.where(side="b"), timeout=IDLE_SECONDS)


async def _await(ctx: AsyncContext, desk: Desk, turn: int) -> list[Note]:
    try:
        return _hear(ctx, turn, await _wait(ctx, desk, turn))
    except WaitTimeout as timeout:
        return _hear(ctx, turn, timeout.received)


async def _glance(ctx: AsyncContext, inbox: AsyncMailbox[Note], turn: int) -> list[Note]:
    """It drops its wait halfway through the idle time, which must take no message."""

    async def read() -> list[Note]:
        return _hear(ctx, turn, await inbox.wait())

    for _ in range(2):
        notes = asyncio.create_task(read())
        bored = asyncio.create_task(ctx.sleep("patience", IDLE_SECONDS / 2))
        await asyncio.wait([notes, bored], return_when=asyncio.FIRST_COMPLETED)
        bored.cancel()
        if not notes.cancel():
            return notes.result()
    return []


def _hear(ctx: Context | AsyncContext, turn: int, got: Any) -> list[Note]:
    match got:
        case TimedOut():
            notes = []
        case Winner(_, note) | (Note() as note):
            notes = [note]
        case _:
            notes = list(got.values())
    labels = [note.label for note in notes]
    trace.write(trace.Heard(str(ctx.execution_id), turn, labels, true_time()))
    return notes


def _work(note: Note, suffix: str) -> tuple[str, Callable[[], None]]:
    if note.wish == "fail":
        return f"mend {note.number}{suffix}", partial(require_repair, note.number)
    return f"think {note.label}{suffix}", lambda: None


def _suffix(first_turn: int) -> str:
    return f"@{first_turn // TURNS_PER_ROUND}" if first_turn else ""
