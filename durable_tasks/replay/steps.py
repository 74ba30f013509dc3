"""Running a step's function, at least once and never again after its outcome is stored."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from durable_tasks.client import middleware, scope, step_info
from durable_tasks.exceptions import (
    InvalidArguments,
    StepFailed,
    StepTimeout,
    Suspended,
    UsageError,
)
from durable_tasks.parsing import show
from durable_tasks.replay import announcements
from durable_tasks.replay.journal import Journal
from durable_tasks.states import Kind, Outcome
from durable_tasks.storage.rows import Address, Record
from durable_tasks.storage.writes import Answer, BackOff, HandBack, Save
from durable_tasks.values.codec import decode, encode, fingerprint
from durable_tasks.values.durations import humanize
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.raised import wait_for
from durable_tasks.values.retry import Retry

T = TypeVar("T")


class Policy(NamedTuple):
    retry: Retry
    atomic: bool = False
    timeout: timedelta | None = None


class Call(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def step(journal: Journal, key: str, call: Call, policy: Policy) -> Any:
    journal.check("ctx.step()")
    if not callable(call.fn):
        raise UsageError(
            f"ctx.step({key!r}, ...) got {show(call.fn)}, not a function. "
            "Pass the function and its arguments apart: ctx.step(key, fn, arg)."
        )
    address = journal.next_address(key)
    digest = fingerprint(call.args, call.kwargs)
    record = journal.recall(address, Kind.STEP, digest)
    if record is None or record.status == Outcome.OPEN:
        journal.confirm()
        journal.begin(address, Kind.STEP)
        if record and record.deadline and record.deadline > journal.claim.claimed_at:
            # Woken early by a cancel that a shield puts off.
            journal.release(BackOff(journal.claim, record.deadline - journal.claim.claimed_at))
        number = record.attempts + 1 if record else 1
        record = _Attempt(journal, address, call, policy, number, digest).make()

    if record.result is not None:
        # Decoded on the first run too, so that it gets exactly what a replay will.
        return decode(record.result)
    error = ErrorInfo.loads(record.error or "")
    failure = StepFailed(address.key, error.type, error.message, error.lineage)
    failure._record_id = record.id
    if error.traceback:
        failure.add_note(f"The step's last attempt:\n{error.traceback}")
    raise failure


class _Attempt:
    def __init__(
        self,
        journal: Journal,
        address: Address,
        call: Call,
        policy: Policy,
        number: int,
        digest: str,
    ) -> None:
        self.journal = journal
        self.address = address
        self.call = call
        self.policy = policy
        self.number = number
        self.digest = digest
        self.info = step_info.StepInfo(journal.claim, address, number, journal.host.write)
        self.started = time.monotonic()

    def make(self) -> Record:
        """Returns the step's final record, or ends the run to try again later."""
        journal, host = self.journal, self.journal.host
        answer: Answer
        try:
            if self.policy.atomic:
                # Around the commit too, since that runs the step's on_commit callbacks.
                answer = self._as_step(lambda: host.write_with(self._run))
            else:
                answer = host.write(self._as_step(self._run))
        except Suspended:
            journal.stop()
        except BaseException as error:
            if host.owns(error):
                raise
            if host.lost_database(journal.claim, error):
                journal.release(HandBack(journal.claim))
            if isinstance(error, TypeError):
                self._check_arguments()
            back_off = self._failure(error)
            assert back_off.step
            if back_off.step.status is Outcome.OPEN:
                journal.release(back_off)
            answer = host.write(back_off.step)
        announcements.committed(self._last_save, answer)
        return journal.accept(answer, self.address, Kind.STEP)

    def _as_step(self, work: Callable[[], T]) -> T:
        self.journal.running_step = self.info.key
        tokens = step_info.current.set(self.info), scope.in_body.set(False)
        try:
            return work()
        finally:
            self.journal.running_step = None
            step_info.current.reset(tokens[0])
            scope.in_body.reset(tokens[1])

    def _run(self) -> Save:
        host, policy, call = self.journal.host, self.policy, self.call
        limit = (
            host.time_limit(policy.timeout, lambda: self._failure(self._too_late()))
            if policy.timeout
            else nullcontext()
        )
        with middleware.around_step(self.journal.claim, self.info), limit:
            value = host.call_step(self.info, self._call, call.args, call.kwargs)
        return self._save(Outcome.SUCCEEDED, result=encode(value, "result"))

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        value = self.call.fn(*args, **kwargs)
        return wait_for(self._await(value)) if isinstance(value, Awaitable) else value

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        timeout = self.policy.timeout
        try:
            async with asyncio.timeout(timeout.total_seconds() if timeout else None) as limit:
                return await awaitable
        except TimeoutError as error:
            if limit.expired():
                raise self._too_late() from error
            raise

    def _too_late(self) -> StepTimeout:
        assert self.policy.timeout
        return too_late(self.policy.timeout)

    def _failure(self, error: BaseException) -> BackOff:
        """The failed attempt. Out of attempts, its record is final and there is no delay."""
        delay = self.policy.retry.delay_after(self.number, error)
        outcome = Outcome.FAILED if delay is None else Outcome.OPEN
        save = self._save(outcome, error=ErrorInfo.of(error).dumps())
        save.deadline = delay
        shielded = self.journal.shields > 0
        return BackOff(self.journal.claim, delay or timedelta(0), save, shielded=shielded)

    def _save(self, outcome: Outcome, result: str | None = None, error: str | None = None) -> Save:
        elapsed = time.monotonic() - self.started
        claim, address = self.journal.claim, self.address
        self._last_save = Save(
            claim, address, Kind.STEP, outcome, result, error, self.number, self.digest, elapsed
        )
        return self._last_save

    def _check_arguments(self) -> None:
        """Only after a TypeError, since reading a signature costs more than a small step."""
        fn, args, kwargs = self.call
        try:
            signature = inspect.signature(fn, follow_wrapped=False)
        except (TypeError, ValueError):
            return
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            name = getattr(fn, "__qualname__", "its function")
            raise InvalidArguments(
                f"The arguments of step {self.address.key!r} do not fit {name}{signature}: {error}."
            ) from None


def too_late(limit: timedelta) -> StepTimeout:
    return StepTimeout(f"the attempt took longer than its timeout of {humanize(limit)}")


def left_open(key: str, alias: str) -> UsageError:
    return UsageError(
        f"The step {key!r} left a transaction open on {alias!r}, which was rolled back. "
        "Commit before returning, or use `with transaction.atomic():`."
    )
