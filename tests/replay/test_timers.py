"""`ctx.timer`."""

from datetime import timedelta

import pytest
from django.utils import timezone

from durable_tasks import Status, TimedOut, Winner, emit, task
from tests.support.engine.by_hand import pass_time, run_ready, wake_sleepers
from tests.support.events import Decided, Replied


@task
def races(ctx, at, timeout=None):
    timer = ctx.timer("timer", at)
    decision = ctx.subscribe("decision", Decided)
    ctx.sleep("nap", "1h")
    return ctx.wait_for_any("race", timer=timer, decision=decision, timeout=timeout)


def test_a_timer_runs_from_its_making_and_brings_its_time(durable):
    handle = races.start("3h")
    durable.advance("2h 59m", replay_each_step=True)
    assert handle.status() == Status.WAITING

    durable.advance("2m")
    assert handle.result() == Winner("timer", durable.history(handle)[0].result)


def test_a_timer_that_is_already_due_wins_without_suspending(durable):
    at = timezone.now() + timedelta(minutes=30)
    handle = races.start(at)
    durable.drain()
    wake_sleepers("1h")

    assert run_ready() == 1
    assert handle.result() == Winner("timer", at)


@pytest.mark.parametrize("at", ["30m", "3h"], ids=["buffered", "suspended"])
@pytest.mark.parametrize(("share", "expected"), [(0.9, "decision"), (1.1, "timer")])
def test_the_clock_judges_event_against_timer_when_workers_are_late(durable, at, share, expected):
    handle = races.start(at)
    if at == "3h":
        durable.advance("1h")
        pass_time(timedelta(hours=2) * share)
    else:
        durable.drain()
        pass_time(timedelta(minutes=30) * share)
    emit(Decided())
    wake_sleepers("1d")
    run_ready()
    durable.drain()

    assert handle.result().key == expected


@pytest.mark.parametrize(("timeout", "expected"), [("1h", "timeout"), ("3h", "timer")])
def test_the_earlier_of_timer_and_timeout_counts_when_both_are_past(durable, timeout, expected):
    handle = races.start("3h", timeout)
    durable.advance("1h")
    pass_time("1d")
    durable.drain()

    assert handle.result().key == expected


@task
def timers_only(ctx, hours):
    start = ctx.now()
    timers = {name: ctx.timer(name, start + timedelta(hours=n)) for name, n in hours.items()}
    return ctx.wait_for_any("race", **timers).key


def test_the_earliest_timer_wins_and_a_tie_goes_to_the_first_listed(durable):
    handles = timers_only.start_many([({"a": 2, "b": 1},), ({"z": 1, "a": 1},)])
    durable.drain()
    pass_time("1d")
    durable.drain()

    assert [handle.result() for handle in handles] == ["b", "z"]


@task
def reminds(ctx):
    replies = ctx.listen("replies", Replied)
    final = ctx.timer("final", "10h")
    keys = []
    while "final" not in keys:
        keys.append(ctx.wait_for_any("race", reply=replies, final=final, timeout="4h").key)
    return keys, ctx.wait_for_any("once more", final=final, timeout=0) != TimedOut()


def test_a_timer_keeps_its_time_through_the_races_that_it_loses_and_wins(durable):
    handle = reminds.start()
    durable.advance("5h")
    emit(Replied())
    durable.advance("4h 59m")
    assert handle.status() == Status.WAITING

    durable.advance("2m", replay_each_step=True)
    assert handle.result() == (["timeout", "reply", "timeout", "final"], True)
