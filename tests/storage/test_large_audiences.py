"""An event with more receivers than one transaction of dispatch takes."""

import pytest

from durable_tasks import Status, TimedOut, Winner, emit, emit_many, task
from durable_tasks.models import EmittedEvent, Execution
from tests.support.engine.by_hand import dispatch, fire_timers, look_back, pass_time, run_ready
from tests.support.events import Decided, Replied


@pytest.fixture(autouse=True)
def small_pages(shrink):
    shrink("listeners per dispatch", 4)


def serve_one_page():
    dispatch()
    woken = Execution.objects.filter(status=Status.PENDING).count()
    assert woken and Execution.objects.filter(status=Status.WAITING).exists()


@task
def races(ctx, timeout=None):
    return ctx.wait_for_any("race", reply=Replied, decision=Decided, timeout=timeout)


@pytest.mark.parametrize("size", [4, 5, 8, 13])
def test_everyone_gets_the_event_and_no_later_one_overtakes_it(durable, size):
    handles = races.start_many([()] * size)
    durable.drain()
    emit_many([Decided(by="ann"), Replied(), Decided(by="bob")])
    while dispatch():
        run_ready()

    assert {handle.result() for handle in handles} == {Winner("decision", Decided(by="ann"))}


def test_an_older_event_that_commits_meanwhile_does_not_overtake_it(durable, connect):
    view = connect()
    handles = races.start_many([()] * 9)
    durable.drain()
    view.begin()
    view.call(emit, Replied())
    emit(Decided())
    serve_one_page()
    view.commit()
    while dispatch():
        run_ready()

    assert {handle.result().key for handle in handles} == {"decision"}


@task
def overlapping(ctx):
    later = {"by": ctx.subscribe("by", Decided.where(by="")), "any": ctx.subscribe("any", Decided)}
    return ctx.wait_for_any("race", first=Decided.where(approval=1), **later).key


def test_a_page_never_parts_the_branches_of_one_race(durable):
    handles = overlapping.start_many([()] * 7)
    durable.drain()
    emit(Decided())
    while dispatch():
        run_ready()

    assert [handle.result() for handle in handles] == ["first"] * 7


def test_a_timeout_waits_for_the_pages_of_an_earlier_event(durable):
    handles = races.start_many([("1h",)] * 9)
    durable.drain()
    emit(Decided())
    pass_time("2h")
    while dispatch():
        fire_timers()
        run_ready()

    assert {handle.result() for handle in handles} == {Winner("decision", Decided())}


@task
def collects(ctx, since=None):
    replies = ctx.listen("replies", Replied.where().since(since) if since else Replied)
    texts = []
    while (winner := ctx.wait_for_any("race", reply=replies, timeout="1h")) != TimedOut():
        texts.append(winner.event.text)
    return texts


@pytest.mark.parametrize("since", [None, "1d"])
@pytest.mark.parametrize("place", ["served", "unserved"])
def test_a_newcomer_gets_a_half_served_event_once_if_it_looks_back(durable, place, since):
    # Pages go by execution, and a delay keeps the newcomer from subscribing yet.
    start_newcomer = collects.using(delay="1m").start
    newcomer = start_newcomer(since) if place == "served" else None
    crowd = collects.start_many([()] * 9)
    newcomer = newcomer or start_newcomer(since)
    durable.drain()
    emit(Replied(text="half served"))
    serve_one_page()
    pass_time("1m")
    fire_timers()
    run_ready()
    emit(Replied(text="next"))
    while look_back() + dispatch():
        pass
    durable.advance("2h")

    assert newcomer.result() == (["half served", "next"] if since else ["next"])
    assert [handle.result() for handle in crowd] == [["half served", "next"]] * 9


def test_the_repeat_of_a_half_served_event_is_a_duplicate(durable):
    crowd = collects.start_many([()] * 9)
    durable.drain()
    emit(Replied(text="first"), dedupe_key="key")
    serve_one_page()
    emit(Replied(text="repeat"), dedupe_key="key")
    durable.advance("2h")

    assert [handle.result() for handle in crowd] == [["first"]] * 9
    assert not EmittedEvent.objects.filter(state="pending").exists()
