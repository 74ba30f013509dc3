"""Fencing, and commits that are repeated because their answer was lost."""

import asyncio

import pytest
from django.apps import apps

from durable_tasks import PermanentError, Retry, Status, emit, emit_many, task
from durable_tasks.models import EmittedEvent, Step, Worker
from durable_tasks.protocol.branches import EventBranch
from durable_tasks.protocol.commands import Register, Reply
from durable_tasks.protocol.parts import Address, Interest
from durable_tasks.protocol.records import RaceRecord, WaitRecord
from durable_tasks.storage.runs import commit
from durable_tasks.storage.upkeep import workers
from tests.support.engine.by_hand import claim_ready, dispatch_all, run
from tests.support.events import Decided, Nudged, Replied
from tests.support.meetings import meetings
from tests.support.notes import note, notes


def everything_stored():
    models = apps.get_app_config("durable_tasks").get_models()
    stored = {model.__name__: list(model.objects.order_by("pk").values()) for model in models}
    for progress in stored["Progress"]:
        # A repeated report is stamped anew, which misleads nobody.
        del progress["reported_at"]
    return stored


def refuse():
    raise PermanentError


@task
def child(ctx, number):
    ctx.sleep("work", "1m")
    return number


@task(retry=Retry(delay=0))
def does_everything(ctx, continued=False):
    replies = ctx.listen("replies", Replied)
    if continued:
        last = replies.wait().text
        replies.close()
        return last
    decision = ctx.subscribe("decision", Decided)
    ctx.report(stage="begun")
    ctx.step("plain", str)
    if ctx.attempt == 1:
        raise ConnectionError
    for text in "abc":
        ctx.emit("say", Replied(text=text))
    ctx.wait_for_any("race", reply=replies, decision=decision, nudge=Nudged)
    ctx.wait_for_some("some", 1, reply=replies, timer=ctx.timer("timer", "1h"))
    ctx.start("unwanted", child, 0).cancel()
    ctx.map("map", child, [1, 2], concurrency=1)
    return ctx.continue_as_new(continued=True)


@task
def fails(ctx):
    ctx.step("refused", refuse)


@task
def is_cancelled(ctx):
    ctx.start("child", child, 3)
    ctx.wait_for_any("race", nudge=Nudged)


def play_every_kind_of_write(durable):
    handles = [does_everything.start(), fails.start(), is_cancelled.start()]
    durable.drain()
    handles[2].cancel()
    durable.advance("10m")

    assert handles[0].result() == "c"
    assert [handle.status() for handle in handles[1:]] == [Status.FAILED, Status.CANCELLED]


def test_a_commit_that_is_repeated_changes_nothing(durable, monkeypatch):
    commit_once = commit.commit

    def commit_twice(writes):
        answers = commit_once(writes)
        stored = everything_stored()
        repeated = commit_once(writes)
        if everything_stored() != stored or repeated not in (answers, [Reply.FENCED]):
            pytest.fail(f"Repeating {writes} changed something, or answered {repeated}.")
        return repeated

    monkeypatch.setattr(commit, "commit", commit_twice)
    play_every_kind_of_write(durable)


@task
async def makes_two_calls(ctx, kind):
    async def call(key):
        await (ctx.sleep(key, 0) if kind == "sleep" else ctx.emit(key, Nudged()))
        with ctx.shield():
            await ctx.step("note", note, key)

    await asyncio.gather(call("first"), call("second"))
    await ctx.sleep("rest", "1h")


@pytest.mark.parametrize("kind", ["sleep", "emit"])
def test_a_cancel_between_a_commit_and_its_repeat_takes_no_outcome_back(durable, monkeypatch, kind):
    handle, commit_once = makes_two_calls.start(kind), commit.commit
    stored = Step.objects.filter(key__in=["first", "second"], status="succeeded")

    def lose_the_first_outcome_s_answer(writes):
        had_one = stored.exists()
        answers = commit_once(writes)
        if had_one or not stored.exists():
            return answers
        handle.cancel()
        return commit_once(writes)

    monkeypatch.setattr(commit, "commit", lose_the_first_outcome_s_answer)
    durable.drain()

    assert handle.status() == Status.CANCELLED
    assert notes() == [stored.get().key]


def test_no_write_gets_through_with_another_claim_s_token(durable, monkeypatch):
    commit_for_real = commit.commit

    def try_as_a_stranger_first(writes):
        stored = everything_stored()
        writes[0].claim.token ^= 1
        answers = commit_for_real(writes)
        writes[0].claim.token ^= 1
        if everything_stored() != stored or answers != [Reply.FENCED]:
            pytest.fail(f"{writes} was not fenced.")
        return commit_for_real(writes)

    monkeypatch.setattr(commit, "commit", try_as_a_stranger_first)
    play_every_kind_of_write(durable)


@task
def takes_one(ctx, number):
    replies = ctx.listen("replies", Replied.where(approval=number))
    ctx.wait_for_event("go", Nudged)
    first = ctx.wait_for_any("race", reply=replies, decision=Decided).event
    return first.text, replies.wait().text


def test_a_batch_answers_each_write_for_itself_also_when_repeated(durable, monkeypatch):
    handles = takes_one.start_many([(1,), (2,), (3,), (4,)])
    durable.drain()
    emit_many(Replied(approval=n, text=f"{n}{text}") for n in (1, 3, 4) for text in "ab")
    emit(Nudged())
    batch = []

    def hold_back_races(writes, commit_for_real=commit.commit):
        if getattr(writes[0], "kind", None) is not RaceRecord:
            return commit_for_real(writes)
        batch.extend(writes)
        return [Reply.SUSPENDED]

    with monkeypatch.context() as patch:
        patch.setattr(commit, "commit", hold_back_races)
        patch.setattr(workers, "deregister", lambda worker_id: None)
        durable.drain()
    handles[2].cancel(force=True)

    first, suspended, fenced, last = commit.commit(batch)
    stored = everything_stored()
    assert (suspended, fenced) == (Reply.SUSPENDED, Reply.FENCED)
    assert "1a" in first.result and "4a" in last.result
    assert commit.commit(batch) == [first, Reply.FENCED, Reply.FENCED, last]
    assert everything_stored() == stored


def register(claim, key, event, *, suspends=False):
    address, filter_ = Address(key, 1), event.where()
    branch = EventBranch(key, address, interest=Interest.in_events(filter_))
    return Register(claim, address, WaitRecord, [branch], 1, None, suspends)


def test_a_run_can_have_two_waits_open_and_keep_its_claim(durable):
    handle = child.start(1)
    (claim,) = claim_ready()
    waits = [register(claim, "decided", Decided), register(claim, "replied", Replied)]
    assert [record.is_open for record in commit.commit(waits)] == [True, True]
    emit(Replied(text="early"))
    dispatch_all()
    assert handle.status() == Status.RUNNING

    decided, replied = commit.commit(waits)
    assert decided.is_open
    assert replied.received(waits[1].branches) == {"replied": Replied(text="early")}
    assert commit.commit([register(claim, "decided", Decided, suspends=True)]) == [Reply.SUSPENDED]
    assert handle.status() == Status.WAITING


def take_all_claims_away():
    for worker_id in Worker.objects.values_list("id", flat=True):
        workers.deregister(worker_id)


@task
def pays(ctx, label):
    ctx.using(atomic=True).step("pay", note, label)
    ctx.emit("paid", Replied(text=label))
    return label


def test_a_run_that_comes_back_after_a_takeover_writes_nothing(durable):
    handle = pays.start("paid")
    (stale,) = claim_ready()
    take_all_claims_away()
    (current,) = claim_ready()
    stored = everything_stored()
    run(stale)

    assert everything_stored() == stored
    assert notes() == []
    run(current)
    assert handle.result() == "paid"


def test_wherever_a_takeover_meets_a_run_its_effects_happen_once(durable, connect):
    def take_over():
        take_all_claims_away()
        run(*claim_ready())

    for count, meet in enumerate(meetings(connect), 1):
        handle = pays.start(str(count))
        (claim,) = claim_ready()
        meet(lambda claim=claim: run(claim), take_over)
        durable.drain()

        assert handle.result() == str(count)
        assert (len(notes()), EmittedEvent.objects.count()) == (count, count)
