"""`ctx.spawn` and its handle."""

import pytest
from django.apps import apps
from django.db import transaction

from durable_tasks import (
    Cancelled,
    ExecutionFailed,
    PermanentError,
    Retry,
    RetryRefused,
    Status,
    StepCancelled,
    StepFailed,
    StepFinished,
    StepTimeout,
    WaitTimeout,
    current_step,
    emit,
    task,
)
from durable_tasks.models import Execution, Step
from tests.side.live import AT_ONCE, LATER, double, fail, fail_once, for_ever, statuses
from tests.support.cli import printed
from tests.support.events import Decided, Nudged
from tests.support.notes import note, notes


def test_plain_and_async_steps_give_their_results(settle):
    @task
    def both(ctx):
        plain, asynchronous = ctx.spawn("plain", note, "a"), ctx.spawn("async", double, 4)
        return asynchronous.result(), ctx.step("own", note, "b"), plain.result(), plain.result()

    handle = both.start()
    settle()

    assert handle.result(0) == (8, "b", "a", "a")
    assert sorted(notes()) == ["a", "b"]


def test_a_step_wins_a_race_in_any_way_that_it_ends(settle):
    @task
    def racing(ctx):
        good = ctx.wait_for_any("one", step=ctx.spawn("good", double, 1), decided=Decided)
        bad = ctx.wait_for_any("two", step=ctx.spawn("bad", fail), timeout="1h")
        assert isinstance(bad.event, StepFinished)
        with pytest.raises(StepFailed) as caught:
            bad.event.result()
        return good, caught.value.key

    handle = racing.start()
    settle()

    good, failed = handle.result(0)
    assert (good.key, good.event.key, good.event.result(), failed) == ("step", "good", 2, "bad")


def test_an_event_wins_while_the_step_runs_which_is_then_cancelled(settle):
    @task
    def stoppable(ctx):
        stop, model = ctx.subscribe("stop", Decided), ctx.spawn("model", for_ever)
        ctx.emit("press", Decided())
        winner = ctx.wait_for_any("race", model=model, stop=stop, timeout="30s")
        model.cancel()
        with pytest.raises(StepFailed) as caught:
            model.result()
        return winner.key, caught.value.caused_by(StepCancelled)

    handle = stoppable.start()
    settle()

    assert handle.result(0) == ("stop", True)


@pytest.mark.django_db
def test_it_suspends_between_attempts_and_a_timeout_leaves_the_step_going(durable):
    @task
    def patient(ctx):
        step = ctx.using(retry=LATER).spawn("flaky", fail_once)
        with pytest.raises(WaitTimeout):
            step.result(timeout="10m")
        return step.result()

    handle = patient.start()
    durable.drain()
    assert handle.status() == Status.WAITING
    durable.advance("59m")
    assert handle.status() == Status.PENDING
    durable.advance("2m")
    assert handle.result(0) == "second"


def test_a_body_that_returns_waits_for_its_steps_and_fails_of_an_unread_failure(settle):
    @task
    def careless(ctx):
        ctx.spawn("bad", fail)
        ctx.spawn("good", note, "good")

    handle = careless.start()
    settle()

    with pytest.raises(ExecutionFailed, match="step 'bad' failed"):
        handle.result(0)
    assert sorted(notes()) == ["failed", "good"]


@pytest.mark.django_db
def test_a_cancel_reaches_the_steps_outside_a_shield(durable):
    @task
    def two(ctx):
        ctx.using(retry=LATER).spawn("plain", fail_once)
        with ctx.shield():
            ctx.using(retry=LATER).spawn("shielded", fail_once)
        try:
            ctx.wait_for_event("never", Decided)
        except Cancelled:
            ctx.step("undo", note, "undo")
            raise

    handle = two.start()
    durable.drain()
    handle.cancel()
    durable.advance("2h", replay_each_step=True)

    assert handle.status() == Status.CANCELLED
    ends = {entry.key: entry.status for entry in durable.history(handle)}
    assert (ends["plain"], ends["shielded"], notes()) == ("failed", "succeeded", ["undo"])


@pytest.mark.django_db
def test_a_step_ranks_among_events_by_when_its_outcome_was_stored(durable):
    @task
    def late(ctx):
        before = ctx.subscribe("before", Decided.where(approval=1))
        after = ctx.subscribe("after", Decided.where(approval=2))
        step = ctx.spawn("step", lambda: bool(emit(Decided(approval=1))))
        step.result()
        ctx.emit("second", Decided(approval=2))
        return list(ctx.wait_for_all("all", after=after, step=step, before=before))

    handle = late.start()
    durable.drain()
    assert handle.result(0) == ["before", "step", "after"]


@pytest.fixture(params=[False, True], ids=["kit", "strict"])
def advance(request, db, durable):
    return lambda duration=0: durable.advance(duration, replay_each_step=request.param)


def error_of(handle):
    with pytest.raises(ExecutionFailed) as caught:
        handle.result(0)
    return str(caught.value)


def failure_of(step):
    with pytest.raises(StepFailed) as caught:
        step.result()
    return caught.value


# Options, keys and records


def test_it_takes_the_options_of_using(settle):
    def write_and_fail():
        note("rolled back")
        raise PermanentError

    @task
    def with_options(ctx):
        again = ctx.using(retry=AT_ONCE).spawn("again", fail_once)
        atomic = ctx.using(atomic=True).spawn("atomic", write_and_fail)
        late = ctx.using(retry=Retry(attempts=1), timeout="10ms").spawn("late", for_ever)
        causes = (
            failure_of(atomic).caused_by(PermanentError),
            failure_of(late).caused_by(StepTimeout),
        )
        return again.result(), *causes

    handle = with_options.start()
    settle()

    assert (handle.result(0), notes()) == (("second", True, True), [])


def test_spawns_and_steps_share_a_key_by_occurrence_and_make_the_same_record(advance):
    @task
    def mixed(ctx):
        first = ctx.spawn("same", double, 1)
        second = ctx.step("same", double, 1)
        third = ctx.spawn("same", double, 3)
        return third.result(), second, first.result()

    handle = mixed.start()
    advance()

    assert handle.result(0) == (6, 2, 2)
    rows = Step.objects.order_by("occurrence")
    first, second, third = rows.values("kind", "status", "result", "attempts", "fingerprint")
    assert (first, third["result"]) == (second, "6")


def test_a_crash_runs_only_the_unfinished_steps_again(db, durable):
    @task
    def three(ctx):
        steps = [ctx.spawn(key, note, key) for key in "abc"]
        return [step.result() for step in steps]

    handle = three.start()
    durable.crash_after("b")
    durable.drain()

    assert (handle.result(0), notes()) == (["a", "b", "c"], ["a", "b", "b", "c"])


# Races


def test_handles_in_a_quorum_and_the_losers_can_be_waited_for_again(advance):
    @task
    def quorum(ctx):
        slow = ctx.using(retry=LATER).spawn("slow", fail_once)
        good, bad = ctx.spawn("good", double, 1), ctx.spawn("bad", fail)
        some = ctx.wait_for_some("some", 2, slow=slow, good=good, bad=bad, decided=Decided)
        failure_of(some["bad"])
        with pytest.raises(WaitTimeout) as late:
            ctx.wait_for_all("hasty", slow=slow, good=good, timeout="1m")
        both = ctx.wait_for_all("all", slow=slow, good=good)
        results = [(name, end.result()) for name, end in both.items()]
        return sorted(some), list(late.value.received), results

    handle = quorum.start()
    advance("2h")

    assert handle.result(0) == (["bad", "good"], ["good"], [("good", 2), ("slow", "second")])
    assert notes() == ["failed"]


@pytest.mark.parametrize(("timeout", "winner"), [("59m", "timeout"), ("61m", "step")])
def test_a_step_ranks_against_the_timeout_and_goes_on_if_it_loses(advance, timeout, winner):
    @task
    def against_time(ctx):
        step = ctx.using(retry=LATER).spawn("slow", fail_once)
        return ctx.wait_for_any("race", step=step, timeout=timeout).key, step.result()

    handle = against_time.start()
    advance("2h")

    assert handle.result(0) == (winner, "second")


def test_a_mailbox_that_loses_to_steps_loses_no_event(settle):
    @task
    def reader(ctx):
        box, seen = ctx.listen("box", Decided), []
        for number in range(3):
            step = ctx.spawn("step", double, number)
            step.result()
            ctx.emit("send", Decided(approval=number))
            seen.append(ctx.wait_for_any("race", box=box, step=step).key)
            seen.append(box.wait().approval)
        return seen

    handle = reader.start()
    settle()

    assert handle.result(0) == ["step", 0, "step", 1, "step", 2]


def test_a_cancelled_step_wins_a_race_and_a_cancel_after_the_end_changes_nothing(settle):
    @task
    def cancelling(ctx):
        endless, done = ctx.spawn("endless", for_ever), ctx.spawn("done", double, 2)
        done.result()
        for step in (endless, done, endless):
            step.cancel()
        end = ctx.wait_for_any("race", endless=endless, decided=Decided).event
        return failure_of(end).caused_by(StepCancelled), done.result()

    handle = cancelling.start()
    settle()

    assert handle.result(0) == (True, 4)
    assert Step.objects.filter(kind="cancel").count() == 3


def test_a_step_that_is_cancelled_between_attempts_makes_no_more(advance):
    @task
    def impatient(ctx):
        step = ctx.using(retry=LATER).spawn("flaky", lambda: (note("tried"), fail_once()))
        ctx.sleep("rest", "1m")
        step.cancel()
        ctx.sleep("rest", "2h")

    handle = impatient.start()
    advance("3h")

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["tried"])


# How a body ends


def test_the_failure_of_a_loser_is_ignored_but_that_of_a_winner_must_be_read(advance):
    def fail_at_last():
        fail_once()
        fail()

    @task
    def racing(ctx, timeout):
        step = ctx.using(retry=LATER).spawn("bad", fail_at_last)
        return ctx.wait_for_any("race", step=step, timeout=timeout).key

    lost, won = racing.start("1m"), racing.start("1d")
    advance("30m")
    assert lost.status() != Status.SUCCEEDED
    advance("1h")

    assert (lost.result(0), statuses(lost)["bad"]) == ("timeout", "failed")
    assert "step 'bad' failed" in error_of(won)


def test_continue_as_new_waits_for_the_steps_that_were_not_cancelled(advance):
    @task
    def loop(ctx, number):
        if number == 2:
            return
        ctx.using(retry=LATER).spawn("slow", lambda: (fail_once(), note(f"slow {number}")))
        ctx.spawn("endless", for_ever).cancel()
        ctx.continue_as_new(number + 1)

    handle = loop.start(0)
    advance("3h")

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["slow 0", "slow 1"])


def test_an_unread_failure_fails_the_execution_in_place_of_continue_as_new(advance):
    @task
    def loop(ctx, number):
        if not number:
            ctx.spawn("bad", fail)
            ctx.continue_as_new(1)

    handle = loop.start(0)
    advance()

    assert "step 'bad' failed" in error_of(handle)
    assert Execution.objects.get().continuation == 0


@pytest.mark.parametrize("ending", ["returns", "continues"])
def test_a_cancel_reaches_a_body_that_only_waits_for_its_steps(advance, ending):
    @task
    def leaving(ctx):
        ctx.using(retry=LATER).spawn("flaky", lambda: (fail_once(), note("second")))
        if ending == "continues":
            ctx.continue_as_new()

    handle = leaving.start()
    advance()
    handle.cancel()
    advance("2h")

    assert (handle.status(), statuses(handle), notes()) == (
        Status.CANCELLED,
        {"flaky": "failed"},
        [],
    )


def test_steps_that_are_spawned_to_compensate_run_and_are_waited_for(advance):
    @task
    def booking(ctx):
        try:
            ctx.using(retry=LATER).spawn("book", fail_once).result()
        except Cancelled:
            ctx.using(retry=LATER).spawn("undo", lambda: (fail_once(), note("undone")))
            raise

    handle = booking.start()
    advance()
    handle.cancel()
    advance("2h")

    assert (handle.status(), notes()) == (Status.CANCELLED, ["undone"])


def test_a_shield_that_waits_for_a_step_gets_its_result_before_the_cancel(advance):
    @task
    def careful(ctx):
        step = ctx.using(retry=LATER).spawn("flaky", fail_once)
        with ctx.shield():
            ctx.step("keep", note, step.result())
        ctx.step("never", note, "never")

    handle = careful.start()
    advance()
    handle.cancel()
    advance("2h")

    assert (handle.status(), notes()) == (Status.CANCELLED, ["second"])


# retry()


def bank(is_down):
    def charge():
        if is_down:
            raise PermanentError("the bank is down")
        return note("charged")

    return charge


@pytest.mark.parametrize("how", ["result", "race", "unread"])
def test_a_sibling_of_the_failed_step_needs_no_force_and_does_not_run_again(advance, how):
    is_down = [True]

    @task
    def order(ctx):
        charge, mail = ctx.spawn("charge", bank(is_down)), ctx.spawn("mail", note, "mailed")
        mail.result()
        ctx.step("log", note, "logged")
        if how == "result":
            charge.result()
        elif how == "race":
            ctx.wait_for_any("race", charge=charge, decided=Decided).event.result()

    handle = order.start()
    advance()
    assert "the bank is down" in error_of(handle)
    is_down.clear()
    handle.retry()
    advance()

    assert (handle.status(), notes()) == (Status.SUCCEEDED, ["mailed", "logged", "charged"])


def test_a_call_after_the_body_received_the_failure_needs_force(advance):
    is_down = [True]

    @task
    def order(ctx):
        try:
            return ctx.spawn("charge", bank(is_down)).result()
        except StepFailed:
            ctx.spawn("apologise", note, "sorry").result()
            raise

    handle = order.start()
    advance()
    with pytest.raises(RetryRefused, match="step 'apologise'"):
        handle.retry()
    is_down.clear()
    handle.retry(force=True)
    advance()

    assert handle.result(0) == "charged"


def test_a_retry_reopens_what_was_cancelled_for_the_failure_and_nothing_else(advance):
    is_down = [True]

    async def ship():
        if is_down:
            await for_ever()
        return "shipped"

    @task
    def order(ctx):
        unwanted, shipping = ctx.spawn("unwanted", ship), ctx.spawn("ship", ship)
        unwanted.cancel()
        try:
            ctx.spawn("charge", bank(is_down)).result()
        except StepFailed:
            shipping.cancel()
            raise
        return shipping.result(), failure_of(unwanted).caused_by(StepCancelled)

    handle = order.start()
    advance()
    assert set(statuses(handle).values()) == {"failed"}
    is_down.clear()
    handle.retry()
    advance()

    assert handle.result(0) == ("shipped", True)


def test_a_retry_of_one_execution_leaves_the_record_of_anothers_step_alone(db, durable):
    @task
    def child(ctx):
        end = ctx.wait_for_any("race", step=ctx.spawn("bad", fail)).event
        failure_of(end)
        return end

    @task
    def parent(ctx):
        return ctx.invoke("child", child).result()

    handle = parent.start()
    durable.drain()
    assert "step 'bad' failed" in error_of(handle)
    handle.retry(force=True)

    assert Step.objects.get(key="bad").status == "failed"


# What is refused


def in_a_transaction(ctx):
    with transaction.atomic():
        ctx.spawn("step", int)


def twice_in_a_race(ctx):
    step = ctx.spawn("step", int)
    ctx.wait_for_any("race", a=step, b=step)


def waiting_in_a_step(ctx):
    ctx.step("outer", ctx.spawn("step", int).result)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (lambda ctx: ctx.spawn("", int), "key"),
        (lambda ctx: ctx.spawn("k" * 1001, int), "the limit is 1,000"),
        (lambda ctx: ctx.spawn("step", 7), r"ctx.spawn\('step', ...\) got 7, not a function"),
        (lambda ctx: ctx.using(detached=True).spawn("step", int), "not of ctx.spawn"),
        (lambda ctx: ctx.spawn("step", double, 1, 2).result(), "do not fit double"),
        (lambda ctx: ctx.spawn("step", note).result(), "do not fit note"),
        (lambda ctx: ctx.spawn("step", int).result(timeout="soon"), "'soon'"),
        (lambda ctx: ctx.spawn("step", object).result(), "SerializationError"),
        (lambda ctx: ctx.spawn("step", lambda: "x" * 2000).result(), "MAX_VALUE_BYTES"),
        (lambda ctx: ctx.spawn("step", int), "SerializationError.*StepHandle"),
        (lambda ctx: ctx.continue_as_new(ctx.spawn("step", int)), "StepHandle|argument"),
        (lambda ctx: ctx.spawn("outer", ctx.spawn, "inner", int).result(), "inside the step"),
        (waiting_in_a_step, r"result\(\) was called inside the step 'outer'"),
        (in_a_transaction, "inside transaction.atomic"),
        (twice_in_a_race, "Give it once"),
    ],
)
def test_a_mistake_fails_the_execution_and_is_named(db, durable, settings, body, complaint):
    settings.DURABLE_TASKS = {"MAX_VALUE_BYTES": 1000}

    @task(retry=Retry(attempts=1))
    def mistaken(ctx):
        return body(ctx)

    handle = mistaken.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=complaint):
        handle.result(0)


@pytest.mark.parametrize(
    "use",
    [
        lambda ctx, step: ctx.wait_for_any("race", step=step),
        lambda ctx, step: step.result(),
        lambda ctx, step: step.cancel(),
    ],
    ids=["race", "result", "cancel"],
)
def test_the_handle_of_another_execution_is_refused(db, durable, use):
    kept = []

    @task
    def owner(ctx):
        kept.append(ctx.spawn("step", int))

    @task(retry=Retry(attempts=1))
    def stranger(ctx):
        use(ctx, kept[0])

    owner.start()
    durable.drain()
    handle = stranger.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"UsageError.*another run"):
        handle.result(0)


def test_spawns_stop_at_the_limit_on_calls(advance, settings):
    settings.DURABLE_TASKS = {"MAX_STEPS": 5}

    @task
    def runaway(ctx):
        for number in range(50):
            ctx.spawn("step", double, number)

    handle = runaway.start()
    advance()

    assert "MAX_STEPS=5" in error_of(handle)
    assert Step.objects.count() <= 5


def test_reading_a_result_does_not_count_as_a_call(advance, settings):
    """It makes no record, and a deploy that turns steps into spawns must not halve the limit."""
    settings.DURABLE_TASKS = {"MAX_STEPS": 4}

    @task
    def at_the_limit(ctx):
        return [ctx.spawn("step", double, number).result() for number in range(4)]

    handle = at_the_limit.start()
    advance()

    assert handle.result(0) == [0, 2, 4, 6]


def test_spawns_stop_at_the_limit_on_the_history(advance, settings):
    settings.DURABLE_TASKS = {"MAX_HISTORY_BYTES": 10_000, "MAX_VALUE_BYTES": 5000}

    @task
    def hoarder(ctx):
        for _ in range(20):
            ctx.spawn("step", lambda: "x" * 4000).result()

    handle = hoarder.start()
    advance()

    assert "MAX_HISTORY_BYTES" in error_of(handle)
    assert Step.objects.filter(status="succeeded").count() == 3


def test_prune_leaves_nothing_of_them(db, durable):
    def export():
        current_step().checkpoint("page")
        fail_once()

    @task
    def untidy(ctx):
        slow = ctx.using(retry=LATER).spawn("export", export)
        ctx.spawn("endless", for_ever).cancel()
        ctx.wait_for_any("race", slow=slow, nudged=Nudged, timeout="1m")
        ctx.step("bad", fail)

    def tables():
        models = apps.get_app_config("durable_tasks").get_models()
        return {model.__name__ for model in models if model.objects.exists()}

    durable.drain()
    before = tables()
    untidy.start()
    durable.advance("2d")
    assert Step.objects.filter(key="export", status="open").exists()

    assert "Removed 1 execution" in printed("prune", "--older-than", "1d")
    assert tables() - before <= {"EmittedEvent"}
