"""A deploy turns `ctx.step` into `ctx.spawn`, or back, under executions that are waiting."""

# ruff: noqa: F811

import pytest

from durable_tasks import Status, emit
from tests.deploys.conftest import deploy, findings  # noqa: F401
from tests.support.notes import notes

SOURCE = """
def charge():
    step = current_step()
    note(f"charge {{step.attempt}} from {{step.resume_from}}")
    if step.attempt == 1:
        step.checkpoint(step.idempotency_key)
        raise OSError
    return step.resume_from == step.idempotency_key

@task(retry=Retry(delay="1h", jitter=0))
def order(ctx):
    run = {run}
    run("reserve", note, "reserved")
    ctx.wait_for_event("paid", Paid)
    try:
        return run("charge", charge)
    except Cancelled:
        ctx.sleep("rest", "1h")
        run("release", note, "released")
        raise
"""
STEP = SOURCE.format(run="ctx.step")
SPAWN = SOURCE.format(run="lambda *call: ctx.spawn(*call).result()")

pytestmark = pytest.mark.parametrize(
    ("old", "new"), [(STEP, SPAWN), (SPAWN, STEP)], ids=["to spawn", "to step"]
)


def test_a_stored_step_is_not_run_again(db, durable, deploy, findings, old, new):
    handle = deploy(old).order.start()
    durable.drain()

    shop = deploy(new)
    assert findings() == []
    emit(shop.Paid())
    durable.advance("2h")

    assert (handle.result(0), notes().count("reserved")) == (True, 1)


def test_a_step_between_attempts_keeps_its_pause_and_its_checkpoint(
    db, durable, deploy, findings, old, new
):
    shop = deploy(old)
    handle = shop.order.start()
    durable.drain()
    emit(shop.Paid())
    durable.drain()

    deploy(new)
    assert findings() == []
    durable.advance("59m")
    assert notes() == ["reserved", "charge 1 from None"]
    durable.advance("2m")

    assert (handle.result(0), len(notes())) == (True, 3)


def test_a_body_that_was_cancelled_at_the_step_goes_on_compensating(
    db, durable, deploy, findings, old, new
):
    shop = deploy(old)
    handle = shop.order.start()
    durable.drain()
    emit(shop.Paid())
    durable.drain()
    handle.cancel()
    durable.drain()

    deploy(new)
    found = findings()
    durable.advance("2h")

    assert (handle.status(), notes()[2:], found) == (Status.CANCELLED, ["released"], [])
