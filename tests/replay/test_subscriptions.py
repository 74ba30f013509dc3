"""`subscribe`, `wait` and `wait_for_event`."""

import pytest

from durable_tasks import (
    ExecutionFailed,
    PermanentError,
    Retry,
    Status,
    SubscriptionClosed,
    WaitTimeout,
    emit,
    emit_many,
    task,
)
from tests.support.engine.by_hand import dispatch_all, listening, pass_time, run_ready
from tests.support.events import Decided, Replied


@task
def naps(ctx, timeout=None):
    decision = ctx.subscribe("decision", Decided)
    ctx.sleep("nap", "1h")
    return decision.wait(timeout)


def test_a_subscription_keeps_its_first_match_and_does_not_shorten_a_sleep(durable):
    handle = naps.start()
    durable.drain()
    for by in ("ann", "bob"):
        emit(Decided(by=by))
        dispatch_all()

    assert run_ready() == 0
    assert listening(handle) == {}
    durable.advance("1h")
    assert handle.result() == Decided(by="ann")


@task
def shares_a_key(ctx):
    decision = ctx.subscribe("key", Decided)
    ctx.sleep("key", "1h")
    return ctx.wait_for_event("key", Replied), decision.wait()


def test_calls_that_share_a_key_keep_their_events_apart(durable):
    handle = shares_a_key.start()
    durable.advance("1h")
    emit(Decided())
    durable.drain()
    assert handle.status() == Status.WAITING

    emit(Replied())
    durable.drain()
    assert handle.result() == (Replied(), Decided())


@task(retry=Retry(delay="1h", jitter=0))
def stumbles(ctx):
    decision = ctx.subscribe("decision", Decided)
    ctx.step("post", str)
    return decision.wait()


def test_a_subscription_listens_during_a_backoff_and_does_not_shorten_it(durable):
    post = durable.stub_step("post", side_effect=[ConnectionError, None])
    handle = stumbles.start()
    durable.drain()
    emit(Decided())
    durable.advance("59m")
    assert post.call_count == 1

    durable.advance("2m")
    assert handle.result() == Decided()


def test_a_failed_execution_keeps_listening_so_that_its_retry_has_the_event(durable):
    durable.stub_step("post", side_effect=[PermanentError, None])
    handle = stumbles.start()
    durable.drain()
    emit(Decided())
    durable.drain()
    assert handle.status() == Status.FAILED

    handle.retry()
    durable.drain()
    assert handle.result() == Decided()


@task
def walks_away(ctx):
    ctx.subscribe("decision", Decided)
    ctx.listen("replies", Replied)
    ctx.sleep("nap", "1h")


@pytest.mark.parametrize("end", ["succeed", "cancel", "force"])
def test_an_execution_that_succeeded_or_was_cancelled_holds_no_subscription(durable, end):
    handle = walks_away.start()
    durable.drain()
    assert listening(handle) == {"decision": None, "replies": None}

    if end != "succeed":
        handle.cancel(force=end == "force")
    durable.advance("1h")
    assert listening(handle) == {}


def test_the_timeout_of_a_wait_starts_at_the_wait(durable):
    handle = naps.start("2h")
    durable.advance("2h 59m")
    assert handle.status() == Status.WAITING

    durable.advance("2m")
    with pytest.raises(ExecutionFailed, match=r"WaitTimeout.*'decision'"):
        handle.result()


@task
def waits_twice(ctx):
    decision = ctx.subscribe("decision", Decided)
    outcomes = []
    for _ in range(2):
        try:
            outcomes.append(decision.wait("1h"))
        except (WaitTimeout, SubscriptionClosed) as error:
            outcomes.append(type(error).__name__)
        ctx.sleep("nap", "1h")
    return outcomes


def test_a_handle_gives_the_same_event_to_every_wait(durable):
    handle = waits_twice.start()
    durable.drain()
    emit_many([Decided(by="ann"), Decided(by="bob")])
    durable.advance("3h", replay_each_step=True)

    assert handle.result() == [Decided(by="ann")] * 2


def test_a_handle_that_timed_out_is_closed(durable):
    handle = waits_twice.start()
    durable.advance("90m")
    assert listening(handle) == {}

    emit(Decided())
    durable.advance("2h", replay_each_step=True)
    assert handle.result() == ["WaitTimeout", "SubscriptionClosed"]


@task
def waits_for(ctx, timeout=None, **lookups):
    return ctx.wait_for_event("decision", Decided.where(**lookups), timeout)


def test_one_event_reaches_every_subscription_that_it_matches(durable):
    matching = [{}, {"approval": "7"}, {"by": "ann", "approval": 7}, {"approval__in": [6, 7]}]
    others = [{"approval": 8}, {"by": "ann", "approval__gt": 7}, {"by__startswith": "b"}]
    handles = [waits_for.start(**lookups) for lookups in matching + others]
    durable.drain()
    emit(Replied(approval=8))
    emit(Decided(approval=7, by="ann"))
    durable.drain()

    assert [handle.result() for handle in handles[:4]] == [Decided(approval=7, by="ann")] * 4
    assert [handle.status() for handle in handles[4:]] == [Status.WAITING] * 3


def test_a_misspelt_field_fails_the_execution_at_once(durable):
    handle = waits_for.start(aproval=7)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"InvalidFilter.*Did you mean 'approval'"):
        handle.result()


@pytest.mark.parametrize(("after", "status"), [("59m", "succeeded"), ("61m", "failed")])
def test_the_clock_and_not_the_worker_decides_whether_a_wait_timed_out(durable, after, status):
    handle = waits_for.start("1h")
    durable.drain()
    pass_time(after)
    emit(Decided())
    pass_time("1d")
    durable.drain()

    assert handle.status() == status


@pytest.mark.parametrize("waiter", [naps, waits_for], ids=["handle", "inline"])
@pytest.mark.parametrize("when", ["workers late", "while failed", "after retry"])
def test_retry_reopens_a_wait_that_timed_out_and_misses_nothing(durable, waiter, when):
    emit(Decided(by="too early"))
    handle = waiter.start("2h")
    durable.advance("1h")
    pass_time("3h")
    if when == "workers late":
        emit(Decided(by="ann"))
    durable.drain()
    assert handle.status() == Status.FAILED

    if when == "while failed":
        emit(Decided(by="ann"))
        durable.drain()
    handle.retry()
    durable.advance("1h")
    if when == "after retry":
        emit(Decided(by="ann"))
        durable.drain()
    assert handle.result() == Decided(by="ann")


@task
def talks_to_itself(ctx):
    ctx.emit("say", Replied(text="before"))
    reply = ctx.subscribe("reply", Replied)
    ctx.emit("say", Replied(text="after"))
    return reply.wait().text


def test_a_task_hears_what_it_emits_after_subscribing_and_not_before(durable):
    handle = talks_to_itself.start()
    durable.drain()

    assert handle.result() == "after"
