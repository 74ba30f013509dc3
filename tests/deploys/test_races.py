"""A race gains or loses a branch while executions wait in it."""

from io import StringIO

import pytest
from django.core.management import call_command

from durable_tasks import emit
from durable_tasks.models import Execution, Subscription
from tests.support.engine.by_hand import Declarer


def racing(branches, call="wait_for_any"):
    return f"""
        RUNS = []

        @task
        def order(ctx):
            RUNS.append(ctx.execution_id)
            return ctx.{call}("race", {branches})
    """


def subscribed():
    return sorted(Subscription.objects.values_list("key", flat=True))


def test_a_new_branch_is_subscribed_and_a_dropped_one_removed(durable, deploy):
    handle = deploy(racing("paid=Paid, refunded=Refunded")).order.start()
    durable.drain()
    shop = deploy(racing("paid=Paid, disputed=Disputed"))
    durable.drain()
    assert subscribed() == ["race::disputed", "race::paid"]

    emit(shop.Refunded())
    emit(shop.Disputed())
    durable.drain()
    assert handle.result().key == "disputed"
    assert subscribed() == []


def test_a_changed_race_keeps_its_deadline(durable, deploy):
    handle = deploy(racing("paid=Paid, timeout='2h'")).order.start()
    durable.advance("1h")
    deploy(racing("paid=Paid, disputed=Disputed, timeout='9h'"))
    durable.advance("50m")
    assert durable.waiting_for(handle) == ["paid", "disputed"]
    durable.advance("20m")
    assert handle.result().key == "timeout"


def test_a_dropped_branch_cannot_win_with_an_event_from_before_the_deploy(durable, deploy):
    shop = deploy(racing("paid=Paid, refunded=Refunded"))
    handle = shop.order.start()
    durable.drain()
    emit(shop.Refunded())
    deploy(racing("paid=Paid"))
    durable.drain()
    assert durable.waiting_for(handle) == ["paid"]


def test_a_settled_race_keeps_a_winner_that_the_code_has_dropped(durable, deploy):
    source = """
        @task
        def order(ctx):
            winner = ctx.wait_for_any("race", {})
            ctx.sleep("pause", "1h")
            return winner
    """
    shop = deploy(source.format("paid=Paid, refunded=Refunded"))
    handle = shop.order.start()
    durable.drain()
    emit(shop.Refunded(order=7))
    durable.drain()
    shop = deploy(source.format("paid=Paid").replace("return winner", "return winner.event"))
    durable.advance("1h")
    assert handle.result() == shop.Refunded(order=7)


def test_a_handle_that_leaves_a_race_goes_on_listening(durable, deploy):
    source = """
        @task
        def order(ctx):
            refunded = ctx.subscribe("refunded", Refunded)
            ctx.wait_for_any("race", {})
            return refunded.wait().order
    """
    handle = deploy(source.format("paid=Paid, refunded=refunded")).order.start()
    durable.drain()
    shop = deploy(source.format("paid=Paid"))
    durable.drain()
    assert Subscription.objects.get(key="refunded").race_step_key is None
    emit(shop.Paid())
    emit(shop.Refunded(order=7))
    durable.drain()
    assert handle.result() == 7


def test_a_wait_for_all_ends_when_its_last_missing_branch_is_dropped(durable, deploy):
    shop = deploy(racing("paid=Paid, refunded=Refunded", "wait_for_all"))
    handle = shop.order.start()
    durable.drain()
    emit(shop.Paid())
    durable.drain()
    shop = deploy(racing("paid=Paid", "wait_for_all"))
    durable.drain()
    assert handle.result() == {"paid": shop.Paid()}


def test_every_open_race_is_replayed_once_however_many_batches(durable, deploy, shrink):
    shrink("refresh batch", 3)
    handles = deploy(racing("paid=Paid, refunded=Refunded")).order.start_many([()] * 5)
    durable.drain()
    shop = deploy(racing("paid=Paid, disputed=Disputed"))
    durable.drain()
    durable.drain()
    assert sorted(shop.RUNS) == sorted(handle.id for handle in handles)
    assert subscribed() == ["race::disputed"] * 5 + ["race::paid"] * 5


def test_neither_unchanged_code_nor_a_single_wait_is_replayed(durable, deploy):
    source = (
        racing("paid=Paid")
        + """
        @task
        def single(ctx):
            RUNS.append("single")
            ctx.wait_for_event("paid", Paid)
    """
    )
    shop = deploy(source)
    raced, _ = shop.order.start(), shop.single.start()
    durable.drain()
    shop = deploy(source)
    durable.drain()
    assert shop.RUNS == []
    shop = deploy(source + "\n        # changed")
    durable.drain()
    assert [raced.id] == shop.RUNS


def test_races_are_left_alone_while_a_worker_with_older_code_is_alive(durable, deploy, settings):
    settings.DURABLE_TASKS = {"LEASE": "1h"}
    deploy(racing("paid=Paid")).order.start()
    durable.drain()
    older = Declarer()

    deploy(racing("paid=Paid, disputed=Disputed"))
    durable.drain()
    assert subscribed() == ["race::paid"]
    older.stop()
    durable.drain()
    assert subscribed() == ["race::disputed", "race::paid"]


def test_races_are_refreshed_again_after_an_old_worker_has_come_back(durable, deploy, settings):
    settings.DURABLE_TASKS = {"LEASE": "1h"}
    old_source, new_source = racing("paid=Paid"), racing("paid=Paid, disputed=Disputed")
    deploy(old_source)
    durable.drain()
    deploy(new_source)
    Declarer()
    durable.drain()

    deploy(old_source).order.start()
    durable.drain()
    assert subscribed() == ["race::paid"]

    deploy(new_source)
    durable.drain()
    assert subscribed() == ["race::disputed", "race::paid"]


TIMERS = "soon=ctx.timer('soon', '1h'), late=ctx.timer('late', '2h')"


@pytest.mark.parametrize("call", ["wait_for_any", "wait_for_all", "wait_for_some"])
def test_a_race_of_timers_alone_gains_an_event(durable, deploy, call):
    branches = f"2, {TIMERS}" if call == "wait_for_some" else TIMERS
    deploy(racing(branches, call)).order.start()
    durable.drain()
    deploy(racing(f"{branches}, paid=Paid", call))
    durable.drain()
    assert subscribed() == ["race::paid"]


def test_a_wait_for_all_that_has_only_timers_left_gains_an_event(durable, deploy):
    shop = deploy(racing(f"{TIMERS}, paid=Paid", "wait_for_all"))
    shop.order.start()
    durable.drain()
    emit(shop.Paid())
    durable.drain()
    deploy(racing(f"{TIMERS}, paid=Paid, disputed=Disputed", "wait_for_all"))
    durable.drain()
    assert subscribed() == ["race::disputed"]


def test_races_with_timers_are_replayed_once_and_sleeps_not_at_all(durable, deploy, shrink):
    shrink("refresh batch", 2)
    source = """
        from datetime import UTC, datetime
        RUNS, END = [], datetime(2200, 1, 1, tzinfo=UTC)

        @task
        def order(ctx, kind):
            RUNS.append(kind)
            if kind == "sleep":
                ctx.wait_for_any("settled", at_once=ctx.timer("at once", 0))
                ctx.sleep("pause", END - datetime(2100, 1, 1, tzinfo=UTC))
            events = {"paid": Paid} if kind == "mixed" else {}
            ctx.wait_for_any("race", end=ctx.timer("end", END), **events)
    """
    kinds = ["timers", "sleep", "mixed"] * 4
    deploy(source).order.start_many([(kind,) for kind in kinds])
    durable.drain()
    shop = deploy(source + "\n        # changed")
    durable.drain()
    assert sorted(shop.RUNS) == ["mixed"] * 4 + ["timers"] * 4


@pytest.mark.parametrize("branches", ["refunded=Refunded", TIMERS])
def test_a_refresh_passes_a_locked_execution_and_comes_back(durable, deploy, connect, branches):
    def gained():
        rows = Subscription.objects.filter(key="race::paid")
        return set(rows.values_list("execution_id", flat=True))

    first, locked, last = deploy(racing(branches)).order.start_many([()] * 3)
    durable.drain()
    deploy(racing(f"{branches}, paid=Paid"))
    holder, worker = connect(), connect()
    holder.begin()
    try:
        holder.call(Execution.objects.select_for_update().get, id=locked.id)
        worker.call(durable.drain)
        assert gained() == {first.id, last.id}
    finally:
        holder.roll_back()

    durable.drain()
    assert gained() == {first.id, locked.id, last.id}


def test_a_rollback_brings_the_old_branches_back(durable, deploy):
    deploy(racing("paid=Paid")).order.start()
    durable.drain()
    deploy(racing("disputed=Disputed"))
    durable.drain()
    assert subscribed() == ["race::disputed"]
    deploy(racing("paid=Paid"))
    durable.drain()
    assert subscribed() == ["race::paid"]


def test_refresh_races_takes_up_branches_that_changed_outside_the_module(durable, deploy):
    shop = deploy(racing("**BRANCHES"))
    shop.BRANCHES = {"paid": shop.Paid}
    shop.order.start()
    durable.drain()
    shop.BRANCHES = {"disputed": shop.Disputed}
    durable.drain()
    assert subscribed() == ["race::paid"]
    call_command("durable", "refresh-races", "shop.order", stdout=StringIO())
    durable.drain()
    assert subscribed() == ["race::disputed"]
