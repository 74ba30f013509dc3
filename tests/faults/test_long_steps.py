"""Worker processes that are stopped or killed, or lose their database, in the middle of a step."""

import asyncio
import threading
import time
from pathlib import Path

from durable_tasks import Status, current_step, emit, task
from durable_tasks.models import Execution, Step
from tests.app.models import Note
from tests.faults.helpers import ENDLESS_LEASE, Gate, pass_gate, until_logged
from tests.side.live import ONCE, ended, result, soon, until_stored
from tests.support.engine.by_hand import take_over
from tests.support.events import Decided
from tests.support.notes import note, notes

PAGES = 6


def export(name, folder):
    """It stops before every other page, until the test lets this process go on."""
    step = current_step()
    for page in range(step.resume_from or 0, PAGES):
        note(f"{name} {page}")
        if page % 2:
            pass_gate(Path(folder, str(page)))
        step.checkpoint(page + 1)
    return step.attempt


async def export_async(name, folder):
    step = current_step()
    for page in range(step.resume_from or 0, PAGES):
        await Note.objects.acreate(text=f"{name} {page}")
        if page % 2:
            await asyncio.to_thread(pass_gate, Path(folder, str(page)))
        await step.acheckpoint(page + 1)
    return step.attempt


@task(retry=ONCE)
def in_turn(ctx, folder):
    return ctx.step("export", export, "step", folder)


@task(retry=ONCE)
def side_by_side(ctx, folder):
    ctx.spawn("short", note, "short").result()
    plain = ctx.spawn("plain", export, "plain", folder)
    awaited = ctx.spawn("async", export_async, "async", folder)
    return plain.result(), awaited.result()


def test_an_export_goes_on_from_its_checkpoint_after_sigterm_and_sigkill(start_worker, tmp_path):
    gates = {page: Gate(tmp_path / str(page)) for page in (1, 3, 5)}
    for gate in gates.values():
        gate.folder.mkdir()
    gates[5].open()
    alone, several = in_turn.start(str(tmp_path)), side_by_side.start(str(tmp_path))

    stopped = start_worker(LEASE=ENDLESS_LEASE)
    gates[1].until_reached(3)
    stopped.terminate()
    until_logged(stopped, "Stopping once the running steps have finished")
    gates[1].open()
    assert stopped.wait(60) == 0
    assert set(Execution.objects.values_list("status", "crashes")) == {(Status.PENDING, 0)}

    killed = start_worker(LEASE=ENDLESS_LEASE)
    gates[3].until_reached(3)
    killed.destroy()
    take_over(Execution.objects.first().worker_id)
    gates[3].open()
    start_worker()

    # With a single attempt allowed, neither has cost one.
    assert (result(alone), result(several)) == (1, (1, 1))
    for name in ("step", "plain", "async"):
        pages = [int(text.split()[1]) for text in notes() if text.startswith(name)]
        assert pages == [0, 1, 2, 3, 3, 4, 5], name
    assert notes().count("short") == 1


def write_after_gate(folder):
    note("plain began")
    pass_gate(folder)
    return note("plain wrote")


async def write_after_gate_async(folder):
    await Note.objects.acreate(text="async began")
    await asyncio.to_thread(pass_gate, folder)
    return (await Note.objects.acreate(text="async wrote")).text


def checkpoint_after_gate(folder):
    pass_gate(folder)
    current_step().checkpoint("page")


@task(retry=ONCE)
def outage(ctx, kind, folder):
    functions = {
        "quiet": pass_gate,
        "plain": write_after_gate,
        "atomic": write_after_gate,
        "async": write_after_gate_async,
        "checkpoint": checkpoint_after_gate,
    }
    step = ctx.using(atomic=kind == "atomic").spawn("work", functions[kind], folder)
    ctx.wait_for_event("event", Decided)
    step.result()


def test_an_outage_costs_spawned_steps_no_attempt_and_their_body_no_event(
    start_worker, proxy, tmp_path
):
    gate = Gate(tmp_path)
    kinds = ("quiet", "plain", "atomic", "async", "checkpoint")
    handles = {kind: outage.start(kind, str(gate)) for kind in kinds}
    worker = start_worker(through=proxy, LEASE=ENDLESS_LEASE)
    gate.until_reached(len(kinds))
    for handle in handles.values():
        until_stored(handle, "event", "open")

    proxy.refuse()
    proxy.cut()
    emit(Decided())
    gate.open()
    until_logged(worker, "The writer will try the database again", 2)
    proxy.refuse(False)

    assert {kind: result(handle) for kind, handle in handles.items()} == dict.fromkeys(kinds)
    assert sorted(text for text in notes() if "wrote" in text) == [
        "async wrote",
        *["plain wrote"] * 2,
    ]
    # Only the three whose own statements met the outage ran again.
    assert len(gate.arrivals()) == len(kinds) + 3


def keep_alive():
    step = current_step()
    while True:
        step.checkpoint("alive")
        time.sleep(0.02)


@task(retry=ONCE)
def beside_a_long_step(ctx, where, folder):
    alive = ctx.spawn("alive", keep_alive)
    try:
        if where == "step":
            return ctx.spawn("work", write_after_gate, folder).result()
        return write_after_gate(folder)
    finally:
        alive.cancel()


def test_an_outage_does_not_leave_a_run_waiting_for_its_long_step(start_worker, proxy, tmp_path):
    gate = Gate(tmp_path)
    handles = [beside_a_long_step.start(where, str(gate)) for where in ("step", "body")]
    worker = start_worker(through=proxy, LEASE=ENDLESS_LEASE)
    gate.until_reached(2)
    soon(lambda: Step.objects.filter(key="alive", detail__contains="alive").count() == 2)

    proxy.refuse()
    proxy.cut()
    gate.open()
    until_logged(worker, "The writer will try the database again", 2)
    proxy.refuse(False)

    assert [result(handle) for handle in handles] == ["plain wrote"] * 2


def pay(folder):
    pass_gate(folder)
    return note("paid")


@task(retry=ONCE)
def paying(ctx, folder):
    return ctx.using(atomic=True).spawn("pay", pay, folder).result()


def test_a_spawned_atomic_step_whose_commit_goes_unanswered_is_not_run_again(
    start_worker, proxy, gate
):
    handle = paying.start(str(gate))
    start_worker(through=proxy, LEASE=ENDLESS_LEASE)
    gate.until_reached()
    lost = proxy.lose_next_commit_answer("app_note", silently=True)
    gate.open()
    soon(lost.is_set)
    proxy.cut()

    assert (result(handle), notes(), len(gate.arrivals())) == ("paid", ["paid"], 1)


async def hang_on_a_thread():
    await asyncio.to_thread(threading.Event().wait)


@task(retry=ONCE)
def hanging(ctx):
    ctx.using(timeout="0.2s").step("hang", hang_on_a_thread)


def test_a_worker_exits_although_a_call_of_to_thread_hangs(start_worker):
    handle, worker = hanging.start(), start_worker()
    assert ended(handle) == Status.FAILED

    worker.terminate()

    assert worker.wait(20) == 0
