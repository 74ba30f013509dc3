"""`ctx.wait_for_all` and `ctx.wait_for_some`."""

import pytest

from durable_tasks import (
    ExecutionFailed,
    Status,
    SubscriptionClosed,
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
    pass_time,
    run,
    run_ready,
    wake_sleepers,
)
from tests.support.events import Decided
from tests.support.meetings import meetings


def vote(*names):
    emit_many(Decided(by=name) for name in names)


def voters(ctx):
    """One branch of each kind."""
    return {
        "ann": ctx.subscribe("ann", Decided.where(by="ann")),
        "bob": ctx.listen("bob", Decided.where(by="bob")),
        "cy": Decided.where(by="cy"),
    }


@task
def needs_all(ctx, timeout=None):
    return ctx.wait_for_all("votes", timeout=timeout, **voters(ctx))


@pytest.mark.parametrize("names", [["cy", "ann", "bob"], ["bob", "cy", "ann"]])
def test_wait_for_all_returns_in_the_order_of_arrival(durable, names):
    handle = needs_all.start()
    durable.drain()
    vote(*names)
    durable.drain(replay_each_step=True)

    assert list(handle.result().items()) == [(name, Decided(by=name)) for name in names]


def test_only_the_last_arrival_that_is_needed_wakes_the_execution(durable):
    handle = needs_all.start()
    durable.drain()
    runs = []
    for name in ("ann", "ann", "bob", "cy"):
        vote(name)
        dispatch_all()
        runs.append(run_ready())

    assert runs == [0, 0, 0, 1]
    assert handle.status() == Status.SUCCEEDED


def test_a_mailbox_counts_once_however_much_it_receives(durable):
    handle = needs_all.start()
    for name in ("bob", "bob", "bob", "ann"):
        durable.drain()
        vote(name)
    durable.drain()
    assert durable.waiting_for(handle)[-1] == "cy"

    vote("cy")
    durable.drain()
    assert list(handle.result()) == ["bob", "ann", "cy"]


@task
def overlapping(ctx, n):
    branches = {"bob": Decided.where(by="bob"), "any": Decided, "first": Decided.where(approval=1)}
    return list(ctx.wait_for_some("votes", n, **branches))


def test_one_event_serves_all_its_branches_in_the_order_of_listing(durable):
    handles = overlapping.start_many([(1,), (2,), (3,)])
    durable.drain()
    for name in ("ann", "bob"):
        vote(name)
        durable.drain()

    assert [h.result() for h in handles] == [["any"], ["any", "first"], ["any", "first", "bob"]]


@task
def gives_up(ctx):
    try:
        return ctx.wait_for_all("votes", timeout="1h", **voters(ctx))
    except WaitTimeout as timeout:
        ctx.sleep("nap", "1h")
        return timeout.key, list(timeout.received.items())


def test_a_timeout_holds_what_arrived_in_time_on_every_replay(durable):
    handle = gives_up.start()
    durable.drain()
    vote("cy", "bob")
    pass_time("2h")
    vote("ann")
    durable.drain()
    assert listening(handle) == {"bob": None}

    durable.advance("1h")
    assert handle.result() == ("votes", [("cy", Decided(by="cy")), ("bob", Decided(by="bob"))])


@pytest.mark.parametrize("early", ["ann", "bob", "cy"])
def test_retry_after_a_timeout_keeps_what_arrived_and_misses_nothing_since(durable, early):
    late = [name for name in ("cy", "bob", "ann") if name != early]
    handle = needs_all.start("1h")
    durable.drain()
    vote(early)
    durable.advance("2h")
    vote(*late)
    durable.drain()
    assert handle.status() == Status.FAILED

    handle.retry()
    durable.drain()
    assert list(handle.result()) == [early, *late]


@task
def needs_two(ctx):
    branches = voters(ctx)
    votes = list(ctx.wait_for_some("votes", 2, **branches))
    ctx.sleep("nap", "1h")
    afterwards = []
    for name in ("ann", "bob"):
        try:
            afterwards.append(branches[name].wait(0).by)
        except (SubscriptionClosed, WaitTimeout) as error:
            afterwards.append(type(error).__name__)
    return votes, afterwards


@pytest.mark.parametrize(
    ("names", "afterwards"),
    [
        (["cy", "bob", "ann"], ["SubscriptionClosed", "WaitTimeout"]),
        (["ann", "cy", "bob"], ["ann", "bob"]),
        (["bob", "ann"], ["ann", "WaitTimeout"]),
    ],
)
def test_the_first_n_win_and_the_rest_lose_as_in_a_race(durable, names, afterwards):
    handle = needs_two.start()
    durable.drain()
    vote(*names)
    durable.drain()
    assert listening(handle) == {"bob": None}

    durable.advance("1h", replay_each_step=True)
    assert handle.result() == (names[:2], afterwards)


@task
def with_timers(ctx, n):
    timers = {"late": ctx.timer("late", "3h"), "early": ctx.timer("early", "1h")}
    return list(ctx.wait_for_some("some", n, **timers, vote=Decided))


@pytest.mark.parametrize("move_clock", ["advance", "late workers"])
def test_timers_take_their_places_among_the_events(durable, move_clock):
    move = durable.advance if move_clock == "advance" else pass_time
    handles = with_timers.start_many([(1,), (2,), (3,)])
    durable.drain()
    move("2h")
    emit(Decided())
    move("2h")
    durable.drain()

    assert [h.result() for h in handles] == [["early", "vote", "late"][:n] for n in (1, 2, 3)]


@task
def asks_for(ctx, n):
    ctx.wait_for_some("votes", n, **voters(ctx))


@pytest.mark.parametrize("n", [0, 4, True, "2"])
def test_a_count_that_cannot_be_met_fails_at_once(durable, n):
    handle = asks_for.start(n)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"UsageError.*from 1 to 3"):
        handle.result()


@task
def collects_after_a_nap(ctx):
    branches = voters(ctx)
    ctx.sleep("nap", "1h")
    return list(ctx.wait_for_all("votes", **branches))


def test_no_arrival_goes_uncounted_wherever_dispatch_meets_registration(durable, connect):
    for meet in meetings(connect):
        handle = collects_after_a_nap.start()
        durable.drain()
        wake_sleepers("1h")
        (claim,) = claim_ready()
        vote("bob", "ann")
        meet(dispatch, lambda claim=claim: run(claim))
        vote("cy")
        durable.drain()

        assert handle.result() == ["bob", "ann", "cy"]
