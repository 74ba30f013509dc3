"""One pass of a task's body, from its claim to the command that gives the claim up."""

import logging
from contextvars import copy_context
from typing import Any

from durable_tasks.client import middleware, registry, scope
from durable_tasks.client.task import Task
from durable_tasks.exceptions import Cancelled, Suspended
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import EndRun, HandBack
from durable_tasks.replay import announcements
from durable_tasks.replay.context import Context
from durable_tasks.replay.core import endings
from durable_tasks.replay.driver import Driver
from durable_tasks.states import Cancellation
from durable_tasks.values.codec import decode_arguments
from durable_tasks.values.raised import leaves

logger = logging.getLogger("durable_tasks")

# Longer than a claim normally waits for a thread, in seconds.
_FRESH_ENOUGH_TO_START = 0.5


def run(driver: Driver) -> None:
    """Run the body until it ends or suspends. What it sets in context variables ends with it."""
    if driver.begin():
        copy_context().run(_run, driver)


def _run(driver: Driver) -> None:
    claim, replay = driver.claim, driver.replay
    task = registry.get(claim.task_name)
    end: EndRun | None = None
    try:
        driver.confirm(_FRESH_ENOUGH_TO_START)
        if claim.is_first and claim.cancellation == Cancellation.REQUESTED:
            # Cancelled while it waited for a thread, so it never ran.
            raise Cancelled
        with middleware.around_run(claim):
            announcements.started(claim)
            value = _call_body(driver, task)
        if replay.stopped:
            _warn_of_ignored(claim, "returned")
        else:
            end = endings.after_return(replay, value)
    except BaseException as error:
        if driver.owns(error):
            raise
        if replay.stopped:
            if not all(isinstance(each, Suspended) for each in leaves(error)):
                _warn_of_ignored(claim, f"raised {type(error).__name__}")
        elif driver.lost_database(error):
            end = HandBack(claim)
        else:
            end = endings.after_error(replay, task.retry, error)
    finally:
        replay.stopped = True
    if end:
        driver.end_run(end)


def _call_body(driver: Driver, task: Task[..., Any]) -> Any:
    args, kwargs = decode_arguments(driver.claim.arguments)
    token = scope.in_body.set(True)
    try:
        return task.func(Context(driver, task), *args, **kwargs)
    finally:
        scope.in_body.reset(token)


def _warn_of_ignored(claim: Claim, what: str) -> None:
    logger.warning(
        "%s %s: the body %s after it was suspended, which is ignored. "
        "Let BaseException pass, and do not return from a finally block.",
        claim.task_name,
        claim.execution_id,
        what,
    )
