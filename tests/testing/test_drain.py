import itertools
import uuid

import pytest

from durable_tasks import (
    Cancelled,
    Event,
    PermanentError,
    Retry,
    Status,
    StepFailed,
    emit,
    signals,
    task,
)
from durable_tasks.models import Worker
from tests.app.models import Note
from tests.support.notes import note, notes


class Ping(Event):
    number: int = 0


def test_drain_runs_what_is_due_and_what_that_brings_about(durable):
    @task
    def listener(ctx):
        return ctx.wait_for_event("ping", Ping).number

    @task
    def sender(ctx):
        ctx.emit("ping", Ping(number=7))

    @task
    def starter(ctx):
        ctx.start("send", sender)

    listening, _, later = listener.start(), starter.start(), sender.using(delay="1h").start()
    assert listening.status() == Status.PENDING
    durable.drain()

    assert listening.result() == 7
    assert later.status() == Status.PENDING
    assert not Worker.objects.exists()


def continues_for_ever(ctx, me):
    ctx.continue_as_new()


def steps_for_ever(ctx, me):
    while True:
        ctx.step("again", int)


def starts_itself_for_ever(ctx, me):
    ctx.start("next", me)


def answers_itself_for_ever(ctx, me):
    pings = ctx.listen("pings", Ping)
    while True:
        ctx.emit("ping", Ping())
        pings.wait()


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "loop", [continues_for_ever, steps_for_ever, starts_itself_for_ever, answers_itself_for_ever]
)
def test_a_loop_that_never_rests_fails_with_a_message(durable, loop, strict):
    @task
    def restless(ctx):
        loop(ctx, restless)

    durable.limits.runs = durable.limits.executions = 10
    durable.limits.calls = 50
    restless.start()

    with pytest.raises(AssertionError, match=r"restless: drain\(\) never comes to rest.*limits"):
        durable.drain(replay_each_step=strict)


def test_pytest_fail_in_a_step_fails_the_test_and_is_not_retried(durable):
    @task
    def checks(ctx):
        ctx.step("check", pytest.fail, "wrong amount")

    checks.start()

    with pytest.raises(pytest.fail.Exception, match="wrong amount"):
        durable.drain()
    assert note("the connection still works")


def test_replay_each_step_restarts_the_body_after_every_recorded_call(durable):
    trail = []

    @task
    def three_calls(ctx):
        trail.append("top")
        ctx.step("a", trail.append, "a")
        ctx.now()
        ctx.step("b", trail.append, "b")

    handle = three_calls.start()
    durable.drain(replay_each_step=True)

    assert trail == ["top", "a", "top", "top", "b", "top"]
    assert handle.status() == Status.SUCCEEDED


def test_replay_each_step_fails_on_an_unstable_key(durable):
    @task
    def unstable(ctx):
        ctx.step(f"send-{uuid.uuid4()}", int)

    unstable.start()

    with pytest.raises(AssertionError, match="did not repeat the step 'send-"):
        durable.drain(replay_each_step=True)


def test_replay_each_step_fails_on_a_step_that_a_replay_skips(durable):
    @task
    def looks_first(ctx):
        if not notes():
            ctx.step("create", note, "x")

    looks_first.start()

    with pytest.raises(AssertionError, match="did not repeat the step 'create'"):
        durable.drain(replay_each_step=True)


def test_replay_each_step_fails_on_unstable_arguments_whatever_the_body_catches(durable):
    counter = itertools.count()

    @task
    def unstable(ctx):
        try:
            ctx.step("send", str, next(counter))
        except BaseException:
            return

    unstable.start()

    with pytest.raises(AssertionError, match="'send' was replayed with other arguments"):
        durable.drain(replay_each_step=True)


def test_a_plain_drain_also_fails_on_changed_arguments(durable):
    counter = itertools.count()

    @task
    def unstable(ctx):
        ctx.step("send", str, next(counter))
        ctx.sleep("pause", "1h")

    unstable.start()

    with pytest.raises(AssertionError, match="'send' was replayed with other arguments"):
        durable.advance("1h")


@pytest.mark.parametrize(
    "write",
    [
        lambda: note("x"),
        lambda: Note.objects.update(text="x"),
        lambda: Note.objects.all().delete(),
    ],
    ids=["insert", "update", "delete"],
)
def test_replay_each_step_fails_on_a_write_outside_a_step(durable, write):
    @task
    def writes(ctx):
        write()

    note("untouched")
    writes.start()

    with pytest.raises(AssertionError, match=r"outside a step.*app_note"):
        durable.drain(replay_each_step=True)
    assert notes() == ["untouched"]


def test_replay_each_step_accepts_every_call_of_a_sound_body(durable):
    @task
    def child(ctx, number):
        return number

    @task
    def sound(ctx):
        notes()
        ctx.report(stage="started")
        ctx.using(atomic=True).step("write", note, "x")
        ctx.invoke("deduped", child.using(dedupe_key="k"), 1)
        ctx.map("map", child, [1, 2])
        try:
            ctx.wait_for_any("race", ping=Ping, timer=ctx.timer("timer", "1h"))
            ctx.sleep("rest", "1d")
        except Cancelled:
            ctx.step("undo", note, "undone")

    handle = sound.start()
    durable.drain(replay_each_step=True)
    emit(Ping())
    durable.drain(replay_each_step=True)
    handle.cancel()
    durable.drain(replay_each_step=True)

    assert notes() == ["x", "undone"]
    assert handle.status() == Status.CANCELLED


def test_replay_each_step_does_not_miss_the_calls_that_a_forced_retry_went_back_past(durable):
    @task(retry=Retry(attempts=1))
    def order(ctx):
        try:
            ctx.step("ship", int)
        except StepFailed:
            ctx.step("refund", note, "refund")
            raise
        return ctx.step("thank", note, "thanks")

    durable.stub_step("ship", side_effect=[PermanentError, None])
    handle = order.start()
    durable.drain(replay_each_step=True)
    handle.retry(force=True)
    durable.drain(replay_each_step=True)

    assert handle.result() == "thanks"


def test_an_end_is_signalled_once_however_often_the_body_is_restarted(durable):
    statuses = []

    def receiver(status, **facts):
        statuses.append(status)

    @task
    def brief(ctx):
        ctx.step("work", int)

    signals.execution_finished.connect(receiver)
    try:
        brief.start()
        durable.drain(replay_each_step=True)
    finally:
        signals.execution_finished.disconnect(receiver)

    assert statuses == [Status.SUCCEEDED]
