"""`ctx.logger` says each thing once."""

import logging

import pytest

from durable_tasks import Event, Retry, current_step, emit, task


class Approved(Event):
    pass


@pytest.fixture(autouse=True)
def log_everything(caplog):
    caplog.set_level(logging.INFO, __name__)


def test_it_is_silent_while_replaying_what_is_recorded(durable, caplog):
    @task
    def chatty(ctx):
        ctx.logger.info("began")
        approved = ctx.subscribe("approved", Approved)
        ctx.step("work", int)
        ctx.sleep("nap", "1h")
        ctx.logger.info("woke")
        approved.wait()
        ctx.logger.info("ended")

    chatty.start()
    durable.advance("2h")
    emit(Approved())
    durable.drain()

    assert caplog.messages == ["began", "woke", "ended"]


def test_each_attempt_of_a_step_is_heard_and_the_way_there_only_once(durable, caplog):
    @task(retry=Retry(delay=0))
    def flaky(ctx):
        def call():
            ctx.logger.info("attempt %d", current_step().attempt)
            return 1 // (current_step().attempt - 1)

        ctx.logger.info("calling")
        ctx.step("call", call)

    flaky.start()
    durable.drain()

    assert caplog.messages == ["calling", "attempt 1", "attempt 2"]


def test_a_line_in_finally_is_heard_only_when_the_block_is_really_left(durable, caplog):
    @task
    def tidy(ctx):
        try:
            ctx.sleep("nap", "1h")
        finally:
            ctx.logger.info("left")

    tidy.start()
    durable.advance("2h")

    assert caplog.messages == ["left"]


def test_lines_come_from_the_task_s_module_and_carry_the_execution(durable, caplog):
    @task
    def labelled(ctx):
        ctx.logger.warning("hello", extra={"order": 42})

    handle = labelled.start()
    durable.drain()

    (record,) = caplog.records
    assert (record.name, record.funcName, record.order) == (__name__, "labelled", 42)
    assert (record.execution_id, record.task_name) == (handle.id, labelled.name)
