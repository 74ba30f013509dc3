import pytest

from durable_tasks import (
    Cancelled,
    ChildFailed,
    Event,
    ExecutionFailed,
    Retry,
    Status,
    WaitTimeout,
    emit,
    get_execution,
    task,
)
from durable_tasks.models import Execution, Subscription
from tests.support.notes import note, notes


class Go(Event):
    pass


@task(retry=Retry(attempts=1))
def divide(ctx, a, b=1):
    return a // b


@task
def patient(ctx):
    try:
        ctx.wait_for_event("go", Go)
    except Cancelled as cancelled:
        ctx.step("undo", note, f"undone: {cancelled.reason}")
    return "went"


def children_of(handle):
    return Execution.objects.filter(parent_id=handle.id).order_by("id")


def test_a_child_is_started_once_however_often_its_parent_replays(durable):
    @task(retry=Retry(delay=0))
    def parent(ctx):
        child = ctx.start("child", divide, 6, b=2)
        if ctx.attempt < 3:
            raise OSError
        return child.id, child.result(), child.result()

    handle = parent.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == (children_of(handle).get().id, 3, 3)


def test_one_key_in_a_loop_starts_a_child_each_time(durable):
    @task
    def parent(ctx):
        children = [ctx.start("child", divide, number) for number in range(3)]
        return [child.result() for child in reversed(children)]

    handle = parent.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == [2, 1, 0]


def test_a_child_takes_its_options_and_keywords_named_like_the_call_s_own(durable):
    @task
    def child(ctx, key, task):
        return key, task

    @task
    def parent(ctx):
        later = child.using(delay="1h", queue="slow", priority=3, tags={"order": 1})
        return ctx.invoke("child", later, key="k", task="t")

    handle = parent.start()
    durable.drain()
    assert handle.child_counts() == {Status.PENDING: 1}
    durable.advance("1h")

    assert handle.result() == ("k", "t")
    assert Execution.objects.tagged(order=1).values_list("queue", "priority").get() == ("slow", 3)


def test_a_failed_child_raises_child_failed_on_every_replay(durable):
    @task
    def parent(ctx):
        try:
            ctx.invoke("child", divide, 1, 0)
        except ChildFailed as failure:
            ctx.sleep("pause", "1h")
            return failure.error_type, [end.status for end in failure.outcomes]

    handle = parent.start()
    durable.advance("1h", replay_each_step=True)

    assert handle.result() == ("ZeroDivisionError", [Status.FAILED])


def test_an_uncaught_child_failed_fails_the_parent_at_once(durable):
    @task(retry=Retry(attempts=5))
    def parent(ctx):
        ctx.invoke("child", divide, 1, 0)

    handle = parent.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"ChildFailed.*ZeroDivisionError"):
        handle.result()


def test_a_child_outlives_a_timeout_and_can_be_waited_for_again(durable):
    @task
    def parent(ctx):
        child = ctx.start("child", patient)
        try:
            child.result(timeout="1h")
        except WaitTimeout:
            ctx.step("late", note, "late")
        return child.result()

    handle = parent.start()
    durable.advance("1h", replay_each_step=True)
    emit(Go())
    durable.drain(replay_each_step=True)

    assert (handle.result(), notes()) == ("went", ["late"])


def test_a_child_s_end_does_not_shorten_its_parent_s_sleep(durable):
    @task
    def parent(ctx):
        child = ctx.start("child", divide, 4)
        ctx.sleep("child", "1h")
        return child.result()

    handle = parent.start()
    durable.advance("30m")
    assert handle.status() == Status.WAITING
    durable.advance("30m")

    assert handle.result() == 4


@pytest.mark.parametrize("divisor", [1, 0], ids=["succeeds", "fails"])
def test_children_keep_running_when_their_parent_ends(durable, divisor):
    @task(retry=Retry(attempts=1))
    def parent(ctx):
        ctx.start("child", patient)
        return 1 // divisor

    handle = parent.start()
    durable.drain()
    assert handle.child_counts() == {Status.WAITING: 1}
    emit(Go())
    durable.drain()

    assert handle.child_counts() == {Status.SUCCEEDED: 1}
    assert not Subscription.objects.exists()


def test_child_counts_are_of_its_own_children_by_status(durable):
    @task
    def middle(ctx):
        ctx.invoke("grandchild", patient)

    @task
    def parent(ctx):
        for divisor in (1, 1, 0):
            ctx.start("divide", divide, 1, divisor)
        ctx.start("middle", middle)

    handle = parent.start()
    assert handle.child_counts() == {}
    durable.drain()

    assert handle.child_counts() == {"succeeded": 2, "failed": 1, "waiting": 1}


@pytest.mark.parametrize(("force", "undone"), [(False, ["undone: too slow"]), (True, [])])
def test_a_parent_cancels_its_child(durable, force, undone):
    @task
    def parent(ctx):
        child = ctx.start("child", patient)
        ctx.sleep("pause", "1h")
        child.cancel("too slow", force=force)
        try:
            child.result()
        except ChildFailed as failure:
            return failure.outcomes[0].status, failure.message

    handle = parent.start()
    durable.advance("1h", replay_each_step=True)

    assert handle.result() == (Status.CANCELLED, "too slow")
    assert notes() == undone


def test_cancelling_a_child_that_has_succeeded_changes_nothing(durable):
    @task
    def parent(ctx):
        child = ctx.start("child", divide, 4)
        ctx.sleep("pause", "1h")
        child.cancel()
        return child.result()

    handle = parent.start()
    durable.advance("1h")

    assert handle.result() == 4
    assert handle.child_counts() == {Status.SUCCEEDED: 1}


@task
def sharing_parent(ctx):
    child = ctx.start("child", patient.using(dedupe_key="shared"))
    return child.id, child.result()


def test_parents_share_a_child_with_a_dedupe_key_before_and_after_its_end(settle):
    early = sharing_parent.start_many([(), ()])
    settle()
    emit(Go())
    settle()
    late = sharing_parent.start()
    settle()

    child = Execution.objects.get(task_name=patient.name)
    assert [handle.result(0) for handle in [*early, late]] == [(child.id, "went")] * 3


def test_a_replay_does_not_start_again_under_a_key_that_is_free_again(durable):
    @task
    def parent(ctx):
        ctx.invoke("child", divide.using(dedupe_key="k", dedupe_while="live"), 1)
        ctx.sleep("pause", "1h")

    handle = parent.start()
    durable.advance("1h")

    assert handle.child_counts() == {Status.SUCCEEDED: 1}


def test_cancelling_a_parent_spares_an_execution_that_it_only_joined(durable):
    holder = patient.using(dedupe_key="shared").start()
    parent = sharing_parent.start()
    durable.drain()
    parent.cancel()
    durable.drain()

    assert (parent.status(), holder.status()) == (Status.CANCELLED, Status.WAITING)


def test_a_child_whose_key_its_parent_holds_is_refused(durable):
    @task
    def sync(ctx):
        ctx.invoke("again", sync.using(dedupe_key="k"))

    handle = sync.using(dedupe_key="k").start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"UsageError.*dedupe"):
        handle.result()


def test_a_parent_hears_when_someone_else_cancels_its_child(durable):
    @task
    def parent(ctx):
        ctx.invoke("child", patient.using(delay="1d"))

    handle = parent.start()
    durable.drain()
    get_execution(children_of(handle).get().id).cancel("not needed")
    durable.drain()

    with pytest.raises(ExecutionFailed, match="Cancelled: not needed"):
        handle.result()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.invoke("k", divmod, 1, 2), r"ctx\.invoke\(\) got .* not a task"),
        (lambda ctx: ctx.start("k", divide), "do not fit"),
        (lambda ctx: ctx.start("k", divide, {1}), "sorted"),
        (lambda ctx: ctx.using(timeout="1s").invoke("k", divide, 1), "options of steps"),
        (lambda ctx: ctx.using(retry=Retry()).start("k", divide, 1), "options of steps"),
        (lambda ctx: ctx.using(detached=True).step("k", int), "option of children"),
        (lambda ctx: ctx.map("k", divide, {1, 2}), "sorted"),
        (lambda ctx: ctx.map("k", divide, [1, {2}]), "sorted"),
        (lambda ctx: ctx.map("k", divide, [1], concurrency=0), "not a count"),
        (lambda ctx: ctx.map("k", divide.using(dedupe_key="k"), [1]), "cannot take.* dedupe_key"),
    ],
)
def test_misuse_fails_the_parent_at_once_and_starts_nothing(durable, call, message):
    @task
    def parent(ctx):
        call(ctx)

    handle = parent.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=message):
        handle.result()
    assert handle.child_counts() == {}
