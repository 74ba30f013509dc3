"""Carrying a tenant, a locale or a trace from where an execution is started into its runs."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from durable_tasks import conf
from durable_tasks.client.step_info import StepInfo
from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import show
from durable_tasks.protocol.claim import Claim
from durable_tasks.signals import ExecutionInfo
from durable_tasks.values.codec import decode, encode
from durable_tasks.values.raised import Unmasking, context_manager

# What the running execution was started with, by middleware, for its children to inherit.
_inherited: ContextVar[dict[str, str] | None] = ContextVar("durable_tasks.captured", default=None)


class Middleware:
    """Subclass it and list it in the `MIDDLEWARE` setting. One instance serves all threads."""

    # Whether `around` keeps its state only in context variables, which follow a run anywhere.
    _follows_the_run = False

    def capture(self) -> dict[str, Any]:
        """Called where an execution is started. The result is stored with it."""
        return {}

    def around(
        self, execution: ExecutionInfo, captured: dict[str, Any]
    ) -> AbstractContextManager[object]:
        """Entered for each run of the body, and again on each other thread that works for it."""
        return nullcontext()

    def around_step(
        self, execution: ExecutionInfo, step: StepInfo
    ) -> AbstractContextManager[object]:
        """Entered for each attempt of a step, and not when its result is replayed."""
        return nullcontext()


def installed() -> dict[str, Middleware]:
    return _load(conf.get().middleware)


@cache
def _load(paths: tuple[str, ...]) -> dict[str, Middleware]:
    loaded = {}
    for path in paths:
        where = f"DURABLE_TASKS['MIDDLEWARE'] names {path!r}"
        try:
            cls = import_string(path)
        except ImportError as error:
            raise ImproperlyConfigured(f"{where}, which cannot be imported: {error}") from error
        if not isinstance(cls, type) or not issubclass(cls, Middleware):
            raise ImproperlyConfigured(f"{where}, which is not a subclass of Middleware.")
        loaded[path] = cls()
    return loaded


def capture() -> str | None:
    """What to store with an execution that is being started here."""
    middleware, inherited = installed(), _inherited.get() or {}
    if not middleware:
        return None
    captured = {}
    for path, each in middleware.items():
        own = each.capture()
        if not isinstance(own, dict):
            raise InvalidValue(f"{path}.capture() returned {show(own)}. Return a dict.")
        if merged := (decode(inherited[path]) if path in inherited else {}) | own:
            captured[path] = encode(merged, f"{path}.capture()")
    return json.dumps(captured) if captured else None


def around_run(claim: Claim, *, changes_threads: bool = False) -> AbstractContextManager[None]:
    """A run that `changes_threads` has to use `around_thread` too."""
    if not installed():
        return nullcontext()
    return _around(claim, lambda each: each._follows_the_run or not changes_threads)


def around_thread(claim: Claim) -> AbstractContextManager[None]:
    """For a stretch of work on one thread, where a tenant may be set on the thread's connection."""
    return _around(claim, lambda each: not each._follows_the_run) if installed() else nullcontext()


@context_manager
def _around(claim: Claim, wanted: Callable[[Middleware], bool]) -> Iterator[None]:
    stored, execution = json.loads(claim.captured or "{}"), claim.info
    with ExitStack() as stack:
        stack.callback(_inherited.reset, _inherited.set(stored))
        for path, each in installed().items():
            if wanted(each):
                captured = decode(stored[path]) if path in stored else {}
                _enter(stack, each.around(execution, captured), f"{path}.around()")
        yield


def around_step(claim: Claim, step: StepInfo) -> AbstractContextManager[None]:
    return _around_step(claim, step) if installed() else nullcontext()


@context_manager
def _around_step(claim: Claim, step: StepInfo) -> Iterator[None]:
    with ExitStack() as stack:
        for path, each in installed().items():
            _enter(stack, each.around_step(claim.info, step), f"{path}.around_step()")
        yield


def _enter(stack: ExitStack, manager: object, call: str) -> None:
    """It sees what is raised but cannot swallow it, which would leave the run with no outcome."""
    if not isinstance(manager, AbstractContextManager):
        raise InvalidValue(
            f"{call} returned {show(manager)}, not a context manager. "
            "Return one, or yield and decorate the method with @contextmanager."
        )

    def leave(*raised: Any) -> None:
        Unmasking(manager).__exit__(*raised)

    manager.__enter__()
    stack.push(leave)
