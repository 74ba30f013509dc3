from unittest.mock import call

import pytest

from durable_tasks import ExecutionFailed, PermanentError, Retry, current_step, task
from tests.support.notes import note, notes


@task(retry=Retry(delay=0))
def pay_twice(ctx, atomic=False):
    return [ctx.using(atomic=atomic).step("pay", note, text=text) for text in ("one", "two")]


def test_a_stub_replaces_every_occurrence_and_sees_the_arguments(durable):
    pay = durable.stub_step("pay", return_value="stubbed")
    handle = pay_twice.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == ["stubbed", "stubbed"]
    assert pay.call_args_list == [call(text="one"), call(text="two")]
    assert notes() == []


def test_a_side_effect_goes_through_the_retry_policy(durable):
    durable.stub_step("pay", side_effect=[OSError, "paid", PermanentError("declined")])
    handle = pay_twice.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match="declined"):
        handle.result()
    assert [entry.result for entry in durable.history(handle)] == ["paid", None]


def test_an_async_side_effect_is_awaited(durable):
    async def shout(text):
        return text.upper()

    durable.stub_step("pay", side_effect=shout)
    handle = pay_twice.start()
    durable.drain()

    assert handle.result() == ["ONE", "TWO"]


def test_a_stub_s_result_must_be_storable_too(durable):
    durable.stub_step("pay", return_value={1})
    handle = pay_twice.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match="sorted"):
        handle.result()


def test_crash_after_repeats_the_step_once(durable):
    durable.crash_after("pay")
    handle = pay_twice.start()
    durable.drain()

    assert notes() == ["one", "one", "two"]
    assert handle.result() == ["one", "two"]


def test_crash_after_shows_that_an_atomic_step_is_safe(durable):
    pay = durable.stub_step("pay", side_effect=note)
    durable.crash_after("pay")
    pay_twice.start(atomic=True)
    durable.drain()

    assert pay.call_count == 3
    assert notes() == ["one", "two"]


def test_a_crash_costs_no_attempt_and_keeps_the_idempotency_key(durable):
    seen = []

    @task(retry=Retry(attempts=1))
    def charge(ctx):
        ctx.step("charge", lambda: seen.append(current_step().idempotency_key))
        return "charged"

    durable.crash_after("charge")
    handle = charge.start()
    durable.drain()

    assert handle.result() == "charged"
    assert seen == [seen[0]] * 2


def test_a_crash_is_not_an_error_that_the_body_can_handle(durable):
    @task
    def careful(ctx):
        try:
            ctx.step("work", note, "work")
        except Exception:
            ctx.step("handle", note, "handled")
        finally:
            ctx.step("tidy", note, "tidy")

    durable.crash_after("work")
    careful.start()
    durable.drain()

    assert notes() == ["work", "work", "tidy"]
