"""`.since()`."""

from datetime import timedelta

import pytest
from django.utils import timezone

from durable_tasks import Status, TimedOut, WaitTimeout, Winner, emit, emit_many, task
from tests.support.engine.by_hand import (
    claim_ready,
    dispatch,
    dispatch_all,
    look_back,
    pass_time,
    run,
    run_ready,
    wake_sleepers,
)
from tests.support.events import Decided, Replied
from tests.support.meetings import meetings


def say(texts, approval=1):
    emit_many(Replied(approval=approval, text=text) for text in texts)


@task
def collects(ctx, since=None, approval=1):
    wanted = Replied.where(approval=approval).since(since or ctx.created_at)
    replies = ctx.listen("replies", wanted)
    texts = ""
    while True:
        try:
            texts += replies.wait("1h").text
        except WaitTimeout:
            return texts


def collected(durable, *handles):
    durable.advance("1h")
    return [handle.result() for handle in handles]


@pytest.mark.parametrize("meanwhile", [dispatch_all, str], ids=["dispatched", "undispatched"])
def test_a_webhook_that_beat_the_worker_is_received_once(durable, meanwhile):
    say("x")
    handle = collects.start()
    say("a")
    meanwhile()
    run_ready()
    say("b")

    assert collected(durable, handle) == ["ab"]


def test_since_takes_a_duration_back_from_the_first_call_or_a_datetime(durable):
    for text in "abc":
        say(text)
        durable.advance("1h")
    at_b = timezone.now() + timedelta(minutes=30)
    handles = collects.start_many([("4h",), ("90m",), ("30m",), (at_b,)])

    assert collected(durable, *handles) == ["abc", "c", "", "bc"]


def test_a_since_in_the_future_takes_nothing_away(durable):
    say("x")
    handle = collects.start(timezone.now() + timedelta(days=1))
    run_ready()
    say("a")
    dispatch_all()

    assert collected(durable, handle) == ["a"]


def test_a_look_back_skips_duplicates(durable):
    for text in "ab":
        emit(Replied(text=text), dedupe_key="key")
    durable.drain()

    assert collected(durable, collects.start("1h")) == ["a"]


@pytest.mark.parametrize(
    "limit",
    [
        ("look-back page", 2),
        ("checks per match", 1),
        ("hits per match", 2),
    ],
    ids=lambda limit: limit[0],
)
def test_a_look_back_in_pages_keeps_order_while_new_events_flow(durable, shrink, limit):
    shrink(*limit)
    for old, new in ("aA", "bB", "cC", "dD"):
        say(old, 1)
        say(new, 2)
        durable.advance("1h")
    handles = collects.start_many([("1d", 1), ("150m", 1), ("1d", 2), ("1d", 3)])
    run_ready()
    for text in "efg":
        look_back()
        say(text)
        dispatch_all()

    assert collected(durable, *handles) == ["abcdefg", "cdefg", "ABCD", ""]


@task
def waits(ctx, since):
    return ctx.wait_for_event("reply", Replied.where().since(since), timeout=0).text


def test_a_single_wait_gets_the_oldest_match_even_when_it_only_polls(durable):
    for text in "abc":
        say(text)
        durable.advance("1h")
    handles = waits.start_many([("1d",), ("150m",), ("1m",)])
    durable.drain()

    assert [handle.result() for handle in handles[:2]] == ["a", "b"]
    assert handles[2].status() == Status.FAILED


@task
def races(ctx, kind):
    decision = ctx.subscribe("decision", Decided)
    ctx.sleep("nap", "1h")
    reply = Replied.where().since(ctx.created_at)
    if kind != "filter":
        reply = getattr(ctx, kind)("reply", reply)
    return ctx.wait_for_any("race", decision=decision, reply=reply)


@pytest.mark.parametrize("kind", ["filter", "subscribe", "listen"])
@pytest.mark.parametrize("events", [[Replied(), Decided()], [Decided(), Replied()], [Decided()]])
def test_nothing_wins_until_the_look_back_is_done_and_then_the_earlier_does(durable, kind, events):
    handle = races.start(kind)
    durable.drain()
    emit_many(events)
    dispatch_all()
    wake_sleepers("1h")
    run_ready()
    assert handle.status() == Status.WAITING

    durable.drain()
    assert handle.result().event == events[0]


@task
def has_a_deadline(ctx):
    return ctx.wait_for_any("race", reply=Replied.where().since("1h"), timeout="1h")


@pytest.mark.parametrize(
    ("texts", "expected"), [("a", Winner("reply", Replied(text="a"))), ("", TimedOut())]
)
def test_a_timeout_waits_for_a_late_look_back(durable, texts, expected):
    say(texts)
    dispatch_all()
    handle = has_a_deadline.start()
    run_ready()
    wake_sleepers("2h")
    run_ready()
    say("z")
    durable.drain()

    assert handle.result() == expected


def test_a_look_back_goes_by_the_order_of_dispatch_as_a_live_mailbox_does(durable, connect):
    view = connect()
    live = collects.start()
    durable.drain()
    view.begin()
    view.call(say, "b")
    say("a")
    durable.drain()
    view.commit()
    durable.drain()

    assert collected(durable, live, collects.start("1h")) == ["ab", "ab"]


def test_an_event_still_uncommitted_during_the_look_back_comes_later(durable, connect):
    view = connect()
    view.begin()
    view.call(say, "a")
    pass_time("1h")
    handle = collects.start("1m")
    durable.drain()
    view.commit()

    assert collected(durable, handle) == ["a"]


@pytest.mark.parametrize("interrupted", ["dispatch", "look-back"])
def test_each_event_comes_once_wherever_a_look_back_meets_dispatch(durable, connect, interrupted):
    for number, meet in enumerate(meetings(connect)):
        handle = collects.start(approval=number)
        (claim,) = claim_ready()
        say("a", number)
        dispatch_all()
        say("b", number)

        def subscribe_and_look_back(claim=claim):
            run(claim)
            look_back()

        if interrupted == "dispatch":
            meet(dispatch, subscribe_and_look_back)
        else:
            run(claim)
            meet(look_back, dispatch)
        say("c", number)

        assert collected(durable, handle) == ["abc"]


@task
def subscribes_then_races(ctx):
    reply = ctx.subscribe("reply", Replied.where(text="never").since("1h"))
    ctx.sleep("nap", "1m")
    return ctx.wait_for_any("race", reply=reply, timeout=0)


def test_the_end_of_a_look_back_wakes_a_race_wherever_they_meet(durable, connect):
    for meet in meetings(connect):
        handle = subscribes_then_races.start()
        run_ready()
        wake_sleepers("1m")
        claimed = claim_ready()
        meet(look_back, lambda claimed=claimed: run(*claimed))
        durable.drain()

        assert handle.result() == TimedOut()
