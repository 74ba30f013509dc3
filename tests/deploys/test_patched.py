"""Executions go on through changed code, and `ctx.patched` tells them which way."""

import pytest

from durable_tasks import ExecutionFailed, emit
from tests.support.notes import notes

OLD = """
@task
def order(ctx):
    ctx.step("reserve", note, "reserve")
    ctx.sleep("cool-off", "1h")
    ctx.step("charge", note, "charge")
    ctx.wait_for_event("paid", Paid)
"""


def test_reformatting_and_adding_or_removing_steps_strands_no_execution(durable, deploy):
    handle = deploy(OLD).order.start()
    durable.advance("1h")
    shop = deploy("""
        # Lines have moved, a helper has appeared, and "reserve" is gone.
        def bill(context):
            context.step("audit", note, "audit")
            context.step(
                "charge", lambda text: 1 / 0, "charge"
            )

        @task
        def order(ctx):
            ctx.sleep("cool-off", "9h")
            bill(ctx)
            ctx.wait_for_event("paid", Paid)
            return ctx.step("ship", note, "ship")
    """)
    emit(shop.Paid())
    durable.drain()
    assert handle.result() == "ship"
    assert notes() == ["reserve", "charge", "audit", "ship"]


def test_each_patch_is_false_only_for_executions_that_had_passed_it(durable, deploy):
    shop = deploy(OLD)
    in_wait = shop.order.start()
    durable.advance("1h")
    in_sleep = shop.order.start()
    durable.drain()
    unstarted = shop.order.start()
    shop = deploy("""
        @task
        def order(ctx):
            first = ctx.patched("first")
            ctx.step("reserve", note, "reserve")
            before_sleep = ctx.patched("before-sleep")
            ctx.sleep("cool-off", "1h")
            after_sleep = ctx.patched("after-sleep")
            ctx.step("charge", note, "charge")
            ctx.wait_for_event("paid", Paid)
            return first, before_sleep, after_sleep, ctx.patched("last")
    """)
    durable.advance("2h", replay_each_step=True)
    emit(shop.Paid())
    durable.drain(replay_each_step=True)
    assert in_wait.result() == (False, False, False, True)
    assert in_sleep.result() == (False, False, True, True)
    assert unstarted.result() == (True, True, True, True)


def test_a_patch_in_a_loop_turns_true_with_the_first_new_round(durable, deploy):
    handle = deploy("""
        @task
        def remind(ctx):
            for day in range(4):
                ctx.step("mail", note, f"mail {day}")
                ctx.sleep("pause", "1d")
    """).remind.start()
    durable.advance("25h")
    deploy("""
        @task
        def remind(ctx):
            for day in range(4):
                if ctx.patched("by-sms"):
                    ctx.step("sms", note, f"sms {day}")
                else:
                    ctx.step("mail", note, f"mail {day}")
                ctx.sleep("pause", "1d")
    """)
    durable.advance("4d", replay_each_step=True)
    assert handle.status() == "succeeded"
    assert notes() == ["mail 0", "mail 1", "sms 2", "sms 3"]


def test_steps_added_or_removed_around_a_patch_do_not_change_its_answer(durable, deploy):
    handle = deploy(OLD).order.start()
    durable.advance("1h")
    shop = deploy("""
        @task
        def order(ctx):
            ctx.step("audit", note, "audit")
            ctx.sleep("cool-off", "1h")
            passed = ctx.patched("passed")
            ctx.wait_for_event("paid", Paid)
            return passed, ctx.patched("ahead")
    """)
    emit(shop.Paid())
    durable.drain()
    assert handle.result() == (False, True)


def test_a_later_deploy_can_add_a_patch_beside_an_earlier_one(durable, deploy):
    source = """
        @task
        def order(ctx):
            answers = [ctx.patched(key) for key in {}]
            ctx.sleep("one", "1h")
            ctx.sleep("two", "1h")
            return answers
    """
    oldest = deploy(source.format([])).order.start()
    durable.drain()
    middle = deploy(source.format(["a"])).order.start()
    durable.advance("1h")
    newest = deploy(source.format(["b", "a"])).order.start()
    durable.advance("3h")
    answers = [handle.result() for handle in (oldest, middle, newest)]
    assert answers == [[False, False], [False, True], [True, True]]


def test_a_step_that_is_backing_off_has_been_reached(durable, deploy):
    handle = deploy("""
        @task
        def order(ctx):
            ctx.step("charge", lambda: 1 / 0)
    """).order.start()
    durable.drain()
    deploy("""
        @task
        def order(ctx):
            return ctx.patched("new"), ctx.step("charge", lambda: 1)
    """)
    durable.advance("1m")
    assert handle.result() == (False, 1)


def test_a_continuation_takes_the_new_way(durable, deploy):
    source = """
        @task
        def watch(ctx, answers):
            answers = [*answers, {}]
            ctx.sleep("pause", "1h")
            return answers if len(answers) == 2 else ctx.continue_as_new(answers)
    """
    handle = deploy(source.format(None)).watch.start([])
    durable.drain()
    deploy(source.format("ctx.patched('new')"))
    durable.advance("3h")
    assert handle.result() == [False, True]


def test_a_patch_can_be_removed_under_executions_that_took_the_new_way(durable, deploy, findings):
    source = """
        @task
        def order(ctx):
            if {}:
                ctx.step("screen", note, "screen")
            ctx.sleep("pause", "1h")
    """
    handle = deploy(source.format("ctx.patched('screening')")).order.start()
    durable.drain()
    deploy(source.format(True))
    assert findings() == []
    durable.advance("1h")
    assert (handle.status(), notes()) == ("succeeded", ["screen"])


def test_a_patch_cannot_take_the_key_of_a_recorded_step(durable, deploy):
    handle = deploy(OLD).order.start()
    durable.drain()
    deploy(OLD.replace('ctx.step("reserve", note, "reserve")', 'ctx.patched("reserve")'))
    durable.advance("1h")
    with pytest.raises(ExecutionFailed, match="recorded as a step but was replayed as a patched"):
        handle.result()
