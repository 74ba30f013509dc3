"""Which events are delivered, and in which order."""

import pytest
from django.db import transaction

from durable_tasks import Status, TimedOut, WaitTimeout, emit, emit_many, task
from tests.support.engine.by_hand import claim_ready, dispatch, dispatch_all, run, run_ready
from tests.support.events import Decided, Replied
from tests.support.meetings import meetings


@task
def collects(ctx):
    """Returns the texts of all replies that come within an hour."""
    replies = ctx.listen("replies", Replied)
    ctx.sleep("nap", "1h")
    texts = []
    while True:
        try:
            texts.append(replies.wait(0).text)
        except WaitTimeout:
            return texts


def collected(durable, handle):
    durable.advance("1h")
    return handle.result()


def say(text, **options):
    emit(Replied(text=text), **options)


# Inside one transaction the engine tells before from after by other means.
@pytest.mark.parametrize(
    "_",
    [
        pytest.param("in one transaction"),
        pytest.param("in autocommit", marks=pytest.mark.django_db(transaction=True)),
    ],
)
def test_an_event_committed_before_the_subscription_is_not_delivered_however_late(durable, _):
    handle = collects.start()
    say("before")
    run_ready()
    say("after")

    assert collected(durable, handle) == ["after"]


@pytest.mark.parametrize("later_commit", [False, True], ids=["newest", "overtaken"])
def test_an_event_emitted_before_the_subscription_but_committed_after_is_delivered(
    durable, connect, later_commit
):
    view = connect()
    handle = collects.start()
    claimed = claim_ready()
    view.begin()
    view.call(say, "slow")
    if later_commit:
        # A snapshot lists an open transaction only once a later one has ended.
        say("before")
    run(*claimed)
    say("quick")
    durable.drain()
    view.commit()

    assert collected(durable, handle) == ["quick", "slow"]


def test_an_event_emitted_in_a_savepoint_counts_from_its_transaction_s_commit(durable, connect):
    view = connect()
    view.begin()
    view.call(transaction.atomic(say), "nested")
    handle = collects.start()
    durable.drain()
    view.commit()

    assert collected(durable, handle) == ["nested"]


@task
def polls(ctx):
    return ctx.wait_for_any("race", reply=Replied, timeout=0)


def test_an_open_transaction_that_emitted_stalls_no_one(durable, connect):
    view = connect()
    listener = collects.start()
    durable.drain()
    view.begin()
    view.call(say, "open", dedupe_key="same")

    say("committed", dedupe_key="same")
    durable.drain()
    poller = polls.start()

    assert collected(durable, listener) == ["committed"]
    assert poller.result() == TimedOut()
    view.commit()


def test_an_event_is_never_delivered_after_a_rollback_and_frees_its_key(durable, connect):
    view = connect()
    handle = collects.start()
    durable.drain()
    view.begin()
    view.call(say, "undone", dedupe_key="key")
    view.call(emit_many, [Replied(text="undone too")])
    durable.drain()
    view.roll_back()
    say("kept", dedupe_key="key")

    assert collected(durable, handle) == ["kept"]


@pytest.mark.parametrize("between", [dispatch_all, str], ids=["apart", "in one batch"])
def test_a_second_event_of_one_name_and_dedupe_key_is_not_delivered(durable, between):
    handle = collects.start()
    durable.drain()
    emit(Decided(), dedupe_key="a")
    for text, key in [("first", "a"), ("second", "a"), ("other", "b"), ("x", None), ("x", None)]:
        say(text, dedupe_key=key)
        between()

    assert collected(durable, handle) == ["first", "other", "x", "x"]


def test_an_event_that_nobody_heard_still_holds_its_dedupe_key(durable):
    say("unheard", dedupe_key="key")
    handle = collects.start()
    run_ready()
    say("repeat", dedupe_key="key")

    assert collected(durable, handle) == []


@pytest.mark.parametrize(
    "limit",
    [
        None,
        ("dispatch batch", 3),
        ("listeners per dispatch", 1),
        ("checks per match", 2),
        ("hits per match", 3),
        # Every delivery is postponed.
        ("bytes per batch", 1),
    ],
)
def test_emit_many_keeps_its_order_however_dispatch_is_cut_up(durable, shrink, limit):
    if limit:
        shrink(*limit)
    handles = collects.start_many([(), ()])
    durable.drain()
    texts = list("qwertyuiop")
    emit_many(Replied(text=text) for text in texts)
    durable.advance("1h")

    assert [handle.result() for handle in handles] == [texts, texts]


def test_a_second_dispatcher_never_delivers_an_event_again_or_out_of_order(durable, connect):
    def say_and_dispatch():
        say("second")
        dispatch()

    for meet in meetings(connect):
        handle = collects.start()
        durable.drain()
        say("first")
        meet(dispatch, say_and_dispatch)

        assert collected(durable, handle) == ["first", "second"]


@task
def waits(ctx, number):
    return ctx.wait_for_event("reply", Replied.where(approval=number))


def test_a_subscription_made_in_the_middle_of_a_dispatch_gets_the_next_event(durable, connect):
    for number, meet in enumerate(meetings(connect)):
        handle = waits.start(number)
        claimed = claim_ready()
        emit(Replied(approval=number, text="before"))

        def subscribe_and_emit(claimed=claimed, number=number):
            run(*claimed)
            emit(Replied(approval=number, text="after"))

        meet(dispatch, subscribe_and_emit)
        durable.drain()

        assert handle.result().text == "after"


def test_an_execution_cancelled_in_the_middle_of_a_dispatch_stays_cancelled(durable, connect):
    for meet in meetings(connect):
        handle = waits.start(1)
        durable.drain()
        emit(Replied())
        meet(dispatch, lambda handle=handle: handle.cancel(force=True))
        durable.drain()

        assert handle.status() == Status.CANCELLED
