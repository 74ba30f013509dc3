"""Calling a step's function: inside its middleware and its time limit, and awaited if async."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

from durable_tasks.client import middleware
from durable_tasks.client.step_info import StepInfo
from durable_tasks.protocol.commands import EndRun, Reply, Report, SaveStep
from durable_tasks.protocol.records import Record
from durable_tasks.replay.core.steps import Attempt, too_late
from durable_tasks.values.raised import wait_for


class Running:
    """An attempt that is under way."""

    outcome: SaveStep

    def __init__(
        self,
        attempt: Attempt,
        report: Callable[[Report], Record | Reply],
        call_step: Callable[[StepInfo, Callable[..., Any], Any, Any], Any],
        time_limit: Callable[[timedelta, Callable[[], EndRun]], AbstractContextManager[None]],
    ) -> None:
        self.info = StepInfo(attempt.claim, attempt.step.address, attempt.number, report)
        self._attempt = attempt
        self._step = attempt.step
        self._call_step = call_step
        self._time_limit = time_limit
        self._started = time.monotonic()

    def call(self) -> SaveStep:
        attempt, step, timeout = self._attempt, self._step, self._step.policy.timeout
        if timeout or middleware.installed():
            limit = self._time_limit(timeout, self._overdue) if timeout else nullcontext()
            with middleware.around_step(attempt.claim, self.info), limit:
                value = self._call_step(self.info, self._call, step.args, step.kwargs)
        else:
            value = self._call_step(self.info, self._call, step.args, step.kwargs)
        self.outcome = attempt.returned(value, time.monotonic() - self._started)
        return self.outcome

    def failed(self, error: BaseException) -> SaveStep:
        self.outcome = self._attempt.raised(error, time.monotonic() - self._started)
        return self.outcome

    def _overdue(self) -> EndRun:
        assert self._step.policy.timeout
        return self._attempt.back_off(self.failed(too_late(self._step.policy.timeout)))

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        value = self._step.fn(*args, **kwargs)
        return wait_for(self._await(value)) if hasattr(type(value), "__await__") else value

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        timeout = self._step.policy.timeout
        try:
            async with asyncio.timeout(timeout.total_seconds() if timeout else None) as limit:
                return await awaitable
        except TimeoutError as error:
            if timeout and limit.expired():
                raise too_late(timeout) from error
            raise
