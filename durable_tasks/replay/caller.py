"""The `ctx` calls that run other code, and that `ctx.using()` can give options."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from durable_tasks.client.handle import ExecutionHandle
from durable_tasks.client.task import Task, check_retry
from durable_tasks.exceptions import InvalidValue, UsageError
from durable_tasks.parsing import check_flag, show
from durable_tasks.replay import children
from durable_tasks.replay.core.steps import Policy, StepCall
from durable_tasks.replay.driver import Driver
from durable_tasks.replay.handles import ChildHandle, MapHandle, StepHandle
from durable_tasks.values.durations import Duration, to_timedelta
from durable_tasks.values.retry import Retry

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
T_contra = TypeVar("T_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class _TaskOfOne(Protocol[T_contra, R_co]):
    """A task that can be started with one argument, whatever optional ones it has."""

    def start(self, item: T_contra, /) -> ExecutionHandle[R_co]: ...


class Caller:
    __slots__ = ("_detached", "_driver", "_has_step_options", "_policy")

    def __init__(self, driver: Driver, policy: Policy) -> None:
        self._driver = driver
        self._policy = policy
        self._detached = False
        self._has_step_options = False

    def using(
        self,
        *,
        retry: Retry | None = None,
        atomic: bool | None = None,
        timeout: Duration | None = None,
        detached: bool | None = None,
    ) -> "Caller":
        """Options for the call that follows: `detached` for a child, the others for a step."""
        policy = self._policy
        if retry is not None:
            check_retry(retry)
            policy = policy._replace(retry=retry)
        if atomic is not None:
            policy = policy._replace(atomic=check_flag(atomic, "atomic"))
        if timeout is not None:
            policy = policy._replace(timeout=to_timedelta(timeout, "timeout"))
            if not policy.timeout:
                raise InvalidValue(f"timeout={timeout!r} is zero. Leave it out for no limit.")
        caller = Caller(self._driver, policy)
        caller._detached = self._detached if detached is None else check_flag(detached, "detached")
        caller._has_step_options = self._has_step_options or any(
            option is not None for option in (retry, atomic, timeout)
        )
        return caller

    @overload
    def step(
        self, key: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    def step(self, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    def step(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run `fn` and store its result, or return the stored one. Raises `StepFailed`."""
        return self._driver.perform(self._step("ctx.step", key, fn, args, kwargs))

    @overload
    def spawn(
        self, key: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> StepHandle[T]: ...
    @overload
    def spawn(
        self, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> StepHandle[T]: ...
    def spawn(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Start a step, and go on while it runs."""
        call = self._step("ctx.spawn", key, fn, args, kwargs)
        call.is_spawned = True
        return self._driver.perform(call, lambda _: StepHandle(self._driver, call))

    def start(
        self, key: str, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> ChildHandle[R]:
        """Start a child, exactly once."""
        handle: ChildHandle[R] = self._start("ctx.start()", key, task, args, kwargs, lambda h: h)
        return handle

    def invoke(self, key: str, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Start a child and wait for its result. Raises `ChildFailed`."""
        result: R = self._start("ctx.invoke()", key, task, args, kwargs, ChildHandle.result)
        return result

    def map(
        self,
        key: str,
        task: _TaskOfOne[T, R],
        items: Iterable[T],
        /,
        *,
        concurrency: int | None = None,
    ) -> list[R]:
        """Run a child per item, wait for all, and return their results in the items' order."""
        child, driver = self._child(task, "ctx.map()"), self._driver
        call = children.start_map(driver.check("ctx.map()"), key, child, items, concurrency)
        handle = MapHandle(driver, call.address)
        results: list[R] = driver.perform(call, lambda map_id: handle.results() if map_id else [])
        return results

    def _step(self, name: str, key: str, fn: object, args: Any, kwargs: Any) -> StepCall:
        if self._detached:
            raise InvalidValue(f"detached= is an option of children, not of {name}(). Remove it.")
        replay = self._driver.check(f"{name}()")
        if not callable(fn):
            raise UsageError(
                f"{name}({key!r}, ...) got {show(fn)}, not a function. "
                f"Pass the function and its arguments apart: {name}(key, fn, arg)."
            )
        return StepCall(replay.next_address(key), self._policy, fn, args, kwargs)

    def _start(
        self,
        name: str,
        key: str,
        task: object,
        args: Any,
        kwargs: Any,
        then: Callable[[ChildHandle[Any]], Any],
    ) -> Any:
        child, driver = self._child(task, name), self._driver
        call = children.start(driver.check(name), key, child, args, kwargs)
        return driver.perform(call, lambda id_: then(ChildHandle(driver, call.address, id_)))

    def _child(self, task: object, call: str) -> Task[..., Any]:
        checked = children.check_task(task, call)
        if self._has_step_options:
            raise InvalidValue(
                f"retry=, atomic= and timeout= are options of steps, not of {call}. A child "
                "retries as its @task says; to limit the wait, use ctx.start().result(timeout=)."
            )
        return checked.using(detached=True) if self._detached else checked
