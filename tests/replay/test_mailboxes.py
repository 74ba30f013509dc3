"""`ctx.listen`."""

import pytest

from durable_tasks import (
    Status,
    SubscriptionClosed,
    TimedOut,
    WaitTimeout,
    emit,
    emit_many,
    task,
)
from tests.support.engine.by_hand import (
    claim_ready,
    dispatch,
    dispatch_all,
    listening,
    run,
    run_ready,
    wake_sleepers,
)
from tests.support.events import Decided, Nudged, Replied
from tests.support.meetings import meetings


def say(texts):
    emit_many(Replied(text=text) for text in texts)


def empty(mailbox):
    """The texts of all that it holds."""
    texts = ""
    while True:
        try:
            texts += mailbox.wait(0).text
        except WaitTimeout:
            return texts


@task
def answers(ctx):
    replies = ctx.listen("replies", Replied)
    texts = ""
    while not texts.endswith("."):
        texts += replies.wait().text
        ctx.step("answer", str)
    return texts


def test_replies_that_arrive_while_one_is_being_handled_all_come_in_order(durable):
    meanwhile = iter(["bc", "d", "", "."])
    durable.stub_step("answer", side_effect=lambda: say(next(meanwhile, "")))
    handle = answers.start()
    durable.drain()
    say("a")
    durable.drain(replay_each_step=True)

    assert handle.result() == "abcd."


@task
def races_twice(ctx):
    replies = ctx.listen("replies", Replied)
    first = ctx.wait_for_any("race", decision=Decided, reply=replies, timeout="1h")
    ctx.sleep("nap", "1h")
    return first.key, empty(replies)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([Replied(text="a"), Decided(), Replied(text="b")], ("reply", "bz")),
        ([Decided(), Replied(text="a"), Replied(text="b")], ("decision", "abz")),
        ([], ("timeout", "z")),
    ],
)
def test_a_mailbox_gives_up_an_event_only_by_winning_and_stays_open(durable, events, expected):
    handle = races_twice.start()
    durable.drain()
    emit_many(events)
    durable.advance(0 if events else "1h")
    assert listening(handle) == {"replies": None}

    say("z")
    dispatch_all()
    assert run_ready() == 0
    durable.advance("1h", replay_each_step=True)
    assert handle.result() == expected


@task
def has_two(ctx):
    every, firsts = ctx.listen("every", Replied), ctx.listen("firsts", Replied.where(approval=1))
    ctx.sleep("nap", "1h")
    winners = []
    while (winner := ctx.wait_for_any("race", firsts=firsts, every=every, timeout=0)) != TimedOut():
        winners.append(f"{winner.key} {winner.event.text}")
    return winners


def test_racing_mailboxes_merges_them_in_the_order_of_dispatch(durable):
    handle = has_two.start()
    durable.drain()
    emit_many(Replied(approval=n, text=text) for n, text in [(2, "a"), (1, "b"), (2, "c")])
    durable.advance("1h")

    assert handle.result() == ["every a", "firsts b", "every b", "every c"]


@task
def closes(ctx):
    replies = ctx.listen("replies", Replied)
    first = replies.wait().text
    replies.close()
    replies.close()
    ctx.sleep("nap", "1h")
    with pytest.raises(SubscriptionClosed):
        replies.wait()
    with pytest.raises(SubscriptionClosed):
        ctx.wait_for_any("race", reply=replies, decision=Decided)
    return first


def test_closing_ends_a_mailbox_and_keeps_what_it_gave(durable):
    handle = closes.start()
    durable.drain()
    say("ab")
    durable.drain()
    assert listening(handle) == {}

    durable.advance("1h", replay_each_step=True)
    assert handle.result() == "a"


@task
def impatient(ctx):
    replies = ctx.listen("replies", Replied)
    return replies.wait("1h").text + replies.wait("1h").text + empty(replies)


def test_retry_after_a_timeout_goes_on_from_the_next_event(durable):
    handle = impatient.start()
    durable.drain()
    say("a")
    durable.advance("2h")
    say("bc")
    durable.drain()
    assert handle.status() == Status.FAILED

    handle.retry()
    durable.drain()
    assert handle.result() == "abc"


@task
def one_at_a_time(ctx, texts="", since=False):
    wanted = Replied.where().since(ctx.created_at) if since else Replied
    ctx.sleep("before reopening", "1m")
    texts += ctx.listen("replies", wanted).wait().text
    return texts if texts.endswith(".") else ctx.continue_as_new(texts, since)


@pytest.mark.parametrize("since", [False, True])
def test_a_mailbox_reopened_after_a_continuation_loses_and_repeats_nothing(durable, since):
    handle = one_at_a_time.start(since=since)
    durable.advance("1m")
    for texts in ("abc", "d", "", "", "", "e."):
        say(texts)
        durable.advance("1m")
    durable.advance("5m", replay_each_step=True)

    assert handle.result() == "abcde."


@task
def skips_a_round(ctx, round_=0):
    replies = ctx.listen("replies", Replied) if round_ != 1 else None
    ctx.wait_for_event("next", Nudged)
    return empty(replies) if round_ == 2 else ctx.continue_as_new(round_ + 1)


def test_a_mailbox_that_is_not_reopened_closes_at_the_next_continuation(durable):
    handle = skips_a_round.start()
    for text in "abc":
        durable.drain()
        say(text)
        emit(Nudged())
    durable.drain()

    assert handle.result() == "c"


@task
def reopens(ctx, filters):
    replies = ctx.listen("replies", Replied.where(**filters[0]))
    ctx.sleep("nap", "1h")
    return ctx.continue_as_new(filters[1:]) if filters[1:] else empty(replies)


def test_a_mailbox_reopened_with_another_filter_keeps_its_backlog_and_then_follows_that(durable):
    handle = reopens.start([{"approval": 1}, {"approval": 2}])
    for texts in ("ab", "cd"):
        durable.drain()
        emit_many([Replied(approval=1, text=texts[0]), Replied(approval=2, text=texts[1])])
        durable.advance("1h")

    assert handle.result() == "ad"


@pytest.mark.parametrize("second", [{}, {"approval": 1}], ids=["same filter", "narrower filter"])
def test_nothing_is_lost_wherever_reopening_meets_dispatch(durable, connect, second):
    for meet in meetings(connect):
        handle = reopens.start([{}, second])
        durable.drain()
        wake_sleepers("1h")
        run_ready()
        (claim,) = claim_ready()
        say("ab")
        meet(dispatch, lambda claim=claim: run(claim))
        durable.advance("1h")

        assert handle.result() == "ab"


@task
def reads_late(ctx, since=None):
    replies = ctx.listen("replies", Replied.where().since(since) if since else Replied)
    ctx.sleep("nap", "1h")
    return empty(replies)


@pytest.mark.parametrize("page", [2, 1000])
@pytest.mark.parametrize("since", [None, "1d"])
def test_a_mailbox_that_fills_up_still_yields_everything_in_order(durable, shrink, since, page):
    shrink("mailbox backlog", 3)
    shrink("look-back page", page)
    say("abcd")
    durable.drain()
    handle = reads_late.start(since)
    for texts in ("efg", "hijk", "l"):
        durable.drain()
        say(texts)
    durable.advance("1h")

    assert handle.result() == ("abcdefghijkl" if since else "efghijkl")


@task
def needs_both(ctx):
    replies = ctx.listen("replies", Replied.where().since("1d"))
    return list(ctx.wait_for_all("both", reply=replies, later=ctx.timer("later", "1m")))


def test_a_look_back_that_ends_by_filling_its_mailbox_wakes_a_wait_for_many(durable, shrink):
    shrink("mailbox backlog", 3)
    shrink("look-back page", 3)
    say("abcdefg")
    durable.drain()
    handle = needs_both.start()
    durable.advance("1m")

    assert handle.result() == ["reply", "later"]
