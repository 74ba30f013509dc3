from decimal import Decimal

import pytest

from durable_tasks import (
    ExecutionFailed,
    PermanentError,
    Retry,
    StepFailed,
    current_step,
    get_execution,
    task,
)


def test_reports_merge_and_keep_their_types(settle):
    @task
    def importing(ctx):
        ctx.report(total=2, done=0)
        ctx.step("row", lambda: current_step().report(done=1, sum=Decimal("1.50")))
        ctx.report(stage=None)

    handle = importing.start()
    assert handle.progress() == {}
    settle()

    assert handle.progress() == {"total": 2, "done": 1, "sum": Decimal("1.50"), "stage": None}


def test_a_replay_never_rewinds_them(durable):
    seen = []

    @task
    def importing(ctx):
        for done in range(4):
            ctx.report(done=done)
            seen.append(get_execution(ctx.execution_id).progress()["done"])
            ctx.sleep("pause", "1h")

    importing.start()
    durable.advance("4h", replay_each_step=True)

    assert seen == sorted(seen)
    assert set(seen) == {0, 1, 2, 3}


def test_the_body_s_report_does_not_undo_that_of_a_step_that_crashed(durable):
    seen = []

    def work(execution_id):
        seen.append(get_execution(execution_id).progress()["done"])
        current_step().report(done=50)

    @task
    def importing(ctx):
        ctx.now()
        ctx.report(done=0)
        ctx.step("work", work, ctx.execution_id)

    durable.crash_after("work")
    importing.start()
    durable.drain()

    assert seen == [0, 50]


def test_they_go_on_across_continuations(durable):
    @task
    def paging(ctx, page):
        if page == 1:
            ctx.now()
            ctx.report(page=1, pages=2)
            ctx.continue_as_new(2)
        ctx.report(page=2)

    handle = paging.start(1)
    durable.drain()

    assert handle.progress() == {"page": 2, "pages": 2}


@pytest.mark.parametrize("refund", [False, True])
def test_a_report_after_a_retry_replaces_that_of_the_failure(durable, refund):
    @task
    def order(ctx):
        try:
            ctx.step("ship", int)
        except StepFailed:
            if refund:
                ctx.step("refund", int)
            ctx.report(stage="failed")
            raise
        ctx.report(stage="shipped")

    durable.stub_step("ship", side_effect=[PermanentError, None])
    handle = order.start()
    durable.drain()
    assert handle.progress() == {"stage": "failed"}
    handle.retry(force=refund)
    durable.drain()

    assert handle.progress() == {"stage": "shipped"}


def test_a_report_that_cannot_be_stored_names_its_field(durable):
    @task(retry=Retry(attempts=5))
    def careless(ctx):
        ctx.report(ids={1})

    handle = careless.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match=r"set at ids"):
        handle.result()


def test_the_size_limit_holds_for_all_reports_together(durable, settings):
    settings.DURABLE_TASKS = {"MAX_VALUE_BYTES": 10_000}

    @task
    def chatty(ctx):
        for name in "aabbcc":
            ctx.report(**{name: "x" * 4_000})

    handle = chatty.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match="MAX_VALUE_BYTES"):
        handle.result()
    assert set(handle.progress()) == {"a", "b"}
