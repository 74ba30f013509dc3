"""Old and new code side by side, on real workers."""

import os

from durable_tasks import emit
from durable_tasks.models import Subscription
from tests.app.models import Note
from tests.deploys.versions import write_module
from tests.support.notes import note, notes, until_noted
from tests.support.waiting import until, until_status

OLD = """
from tests.support.notes import gate

@task
def order(ctx, number):
    ctx.step("reserve", note, f"reserve {number}")
    winner = ctx.wait_for_any("race", paid=Paid.where(order=number), refunded=Refunded)
    return ctx.step("close", note, f"{winner.key} {number}")

@task
def hold(ctx, name):
    ctx.step("hold", gate, name)
"""

NEW = """
from tests.support.notes import gate

@task
def order(ctx, number):
    if ctx.patched("screening"):
        ctx.invoke("screen", screen, number)
    ctx.step("reserve", note, f"reserve {number}")
    winner = ctx.wait_for_any("race", paid=Paid.where(order=number), disputed=Disputed)
    return ctx.step("close", note, f"{winner.key} {number}")

@task
def screen(ctx, number):
    ctx.step("screen", note, f"screen {number}")

@task
def hold(ctx, name):
    ctx.step("hold", gate, name)
"""


def test_a_rolling_deploy_loses_and_repeats_nothing(deploy, start_worker, tmp_path, monkeypatch):
    def start(label, source):
        folder = write_module(tmp_path / label, source).parent
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
            return start_worker("--concurrency", "1", imports=[], IMPORTS=["shop"], LEASE="2m")

    def occupy(name):
        """Take a worker's only thread, so that the other gets what comes next."""
        handle = shop.hold.start(name)
        until_noted(f"at {name}")
        return handle

    def ran_on(text):
        return Note.objects.get(text=text).pid

    shop = deploy(OLD)
    old = start("old", OLD)
    first, second, third = (shop.order.start(number) for number in (1, 2, 3))
    for handle in (first, second, third):
        until_status(handle, "waiting")

    shop = deploy(NEW)
    unknown_to_old = shop.screen.start(0)
    emit(shop.Paid(order=1))
    assert first.result(60) == "paid 1"
    assert unknown_to_old.status() == "pending"

    occupy("old")
    new = start("new", NEW)
    fourth = shop.order.start(4)
    emit(shop.Paid(order=2))
    assert second.result(60) == "paid 2"
    until(Subscription.objects.filter(execution=fourth.id, key="race::paid").exists)
    assert ran_on("paid 2") == ran_on("screen 0") == ran_on("screen 4") == new.pid

    # The old worker finishes what the new one began.
    occupy("new")
    note("open old")
    emit(shop.Paid(order=4))
    assert fourth.result(60) == "paid 4"
    assert ran_on("paid 4") == old.pid
    note("open new")

    keys = Subscription.objects.order_by("key").values_list("key", flat=True)
    assert list(keys.all()) == ["race::paid", "race::refunded"]
    old.terminate()
    assert old.wait(60) == 0
    start("replacement", NEW)
    until(lambda: list(keys.all()) == ["race::disputed", "race::paid"])
    emit(shop.Disputed())
    assert third.result(60) == "disputed 3"

    assert sorted(text for text in notes() if text[-1].isdigit()) == [
        "disputed 3",
        *(f"paid {number}" for number in (1, 2, 4)),
        *(f"reserve {number}" for number in (1, 2, 3, 4)),
        *(f"screen {number}" for number in (0, 4)),
    ]
