"""Runs tasks written for Django's own Tasks API (6.0 and later) on the durable worker."""

import json
import os
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import fields, replace
from datetime import datetime
from functools import partial
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.utils import timezone

try:
    from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, task_backends
    from django.tasks import signals as task_signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django.tasks.exceptions import InvalidTaskBackend, TaskResultDoesNotExist
    from django.utils.json import normalize_json
except ImportError as error:
    raise ImproperlyConfigured("DurableBackend needs Django 6.0 or later.") from error

import durable_tasks
from durable_tasks import signals
from durable_tasks.replay import step_loop
from durable_tasks.states import Status
from durable_tasks.values.codec import decode, decode_arguments
from durable_tasks.values.errors import ErrorInfo
from durable_tasks.values.raised import unmasked

P = ParamSpec("P")
R = TypeVar("R")

_STATUSES: dict[str, TaskResultStatus] = {
    Status.PENDING: TaskResultStatus.READY,
    Status.RUNNING: TaskResultStatus.RUNNING,
    Status.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    Status.FAILED: TaskResultStatus.FAILED,
    Status.CANCELLED: TaskResultStatus.FAILED,
}
_BACKEND_TAG, _RUN_AFTER_TAG = "django.backend", "django.run_after"

# By dotted path: Django's task, and the durable one that runs it.
_adopted: "dict[str, tuple[Task[..., Any], durable_tasks.Task[..., Any]]]" = {}

# What the task raised in this run, and its result's id. Like any context variable, it ends with it.
_raised: ContextVar[tuple[str, BaseException] | None] = ContextVar(
    "durable_tasks.raised", default=None
)


class DurableBackend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        # Django's API has no retries, so a task written for it may not be safe to repeat.
        self.retry = self.options.get("RETRY", durable_tasks.Retry(attempts=1))
        if set(self.options) - {"RETRY"} or not isinstance(self.retry, durable_tasks.Retry):
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}]['OPTIONS'] is {self.options!r}. "
                "Its one option is written like {'RETRY': Retry(attempts=3)}."
            )

    def validate_task(self, task: "Task[..., Any]") -> None:
        super().validate_task(task)
        _adopt(task)

    def enqueue(self, task: "Task[P, R]", args: Any, kwargs: Any) -> "TaskResult[P, R]":
        """Insert in the caller's transaction."""
        self.validate_task(task)
        tags: dict[str, str | int] = {}
        if self.alias != DEFAULT_TASK_BACKEND_ALIAS:
            tags[_BACKEND_TAG] = self.alias
        if delay := task.run_after:
            tags[_RUN_AFTER_TAG] = delay.isoformat()
            delay = delay if timezone.is_aware(delay) else timezone.make_aware(delay)
        options = _adopted[task.module_path][1].using(
            queue=task.queue_name, priority=int(task.priority), delay=delay, tags=tags
        )
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        handle = options.start(*args, **kwargs)
        result: TaskResult[Any, Any] = _read(handle.id)
        task_signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        return _read(result_id)


def adopt_from(modules: Iterable[ModuleType]) -> None:
    """Let the worker know the tasks that reach it only through `using(backend=...)`."""
    for module in modules:
        for value in list(vars(module).values()):
            if issubclass(type(value), Task):
                _adopt(value)


def _adopt(task: "Task[..., Any]") -> None:
    known = _adopted.get(task.module_path)
    if known is None or known[0].func is not task.func:
        durable = known[1] if known else durable_tasks.task(name=task.module_path)(_body())
        _adopted[task.module_path] = (task, durable)
        signals.execution_finished.connect(_send_finished)


def _body() -> Callable[..., Any]:
    def django_task(ctx: durable_tasks.Context, /, *args: Any, **kwargs: Any) -> Any:
        # Every attempt replays the body, so this is never stale.
        result = _read(ctx.execution_id)
        return ctx.using(retry=_backend(result).retry).step("run", lambda: _run(result))

    return django_task


def _run(result: "TaskResult[..., Any]") -> Any:
    attempt = {
        "worker_ids": [*result.worker_ids, f"{socket.gethostname()}:{os.getpid()}"],
        "last_attempted_at": timezone.now(),
    }
    durable_tasks.current_step().report(**attempt)
    result = replace(result, **attempt)  # type: ignore[arg-type]
    task_signals.task_started.send_robust(type(_backend(result)), task_result=result)
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    task, args = result.task, [*context, *result.args]
    try:
        if iscoroutinefunction(task.func):
            return normalize_json(step_loop.wait_for(task.acall(*args, **result.kwargs)))
        return normalize_json(task.call(*args, **result.kwargs))
    except BaseException as error:
        _raised.set((result.id, unmasked(error)))
        raise


def _send_finished(
    sender: str, execution: signals.ExecutionInfo, status: str, error: ErrorInfo | None, **_: Any
) -> None:
    if sender not in _adopted:
        return
    result = _read(execution.id)
    send = partial(
        task_signals.task_finished.send_robust, type(_backend(result)), task_result=result
    )
    if status != Status.FAILED:
        send()
        return
    try:
        raise _exception_of(result, error)
    except BaseException:
        # Django's log, like any receiver, finds the exception in `sys.exc_info()`.
        send()


def _exception_of(result: "TaskResult[..., Any]", error: ErrorInfo | None) -> BaseException:
    if (raised := _raised.get()) and raised[0] == result.id:
        return raised[1]
    # It was raised in an earlier run, or never, as when the worker crashed.
    assert error
    stand_in = durable_tasks.ExecutionFailed(error.type, error.message)
    stand_in.add_note(result.errors[-1].traceback if result.errors else error.traceback)
    return stand_in


def _backend(result: "TaskResult[..., Any]") -> DurableBackend:
    # The alias may have been removed, or given to another backend, since this was enqueued.
    with suppress(InvalidTaskBackend):
        if isinstance(backend := task_backends[result.backend], DurableBackend):
            return backend
    return DurableBackend(result.backend, {})


def _as_enqueued(task: "Task[..., Any]", **options: Any) -> "Task[..., Any]":
    """Not through `using()`, which would refuse a queue that the settings no longer list."""
    enqueued = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(enqueued, field.name, options.get(field.name, getattr(task, field.name)))
    return enqueued


def _read(result_id: UUID | str) -> "TaskResult[..., Any]":
    executions = apps.get_model("durable_tasks", "Execution").objects
    try:
        execution = executions.select_related("progress").filter(id=result_id).first()
    except ValidationError:
        execution = None
    if execution is None or execution.task_name not in _adopted:
        raise TaskResultDoesNotExist(result_id)
    tags = execution.tags or {}
    run_after = tags.get(_RUN_AFTER_TAG)
    alias = tags.get(_BACKEND_TAG, DEFAULT_TASK_BACKEND_ALIAS)
    args, kwargs = decode_arguments(execution.arguments)
    reported = {}
    if hasattr(execution, "progress"):
        reported = {k: decode(v) for k, v in json.loads(execution.progress.fields).items()}
    result: TaskResult[..., Any] = TaskResult(
        task=_as_enqueued(
            _adopted[execution.task_name][0],
            priority=execution.priority,
            queue_name=execution.queue,
            run_after=run_after and datetime.fromisoformat(run_after),
            backend=alias,
        ),
        id=str(execution.id),
        status=_STATUSES[execution.status],
        enqueued_at=execution.created_at,
        started_at=execution.started_at,
        finished_at=execution.finished_at,
        last_attempted_at=reported.get("last_attempted_at"),
        args=list(args),
        kwargs=kwargs,
        backend=alias,
        errors=_errors(execution) if execution.started_at or execution.finished_at else [],
        worker_ids=reported.get("worker_ids", []),
    )
    if execution.result is not None:
        object.__setattr__(result, "_return_value", decode(execution.result))
    return result


def _errors(execution: Any) -> list[TaskError]:
    stored = execution.failed_attempts.order_by("id").values_list("error", flat=True)
    errors = [ErrorInfo.loads(error) for error in stored]
    if execution.status == Status.CANCELLED:
        errors.append(ErrorInfo.of(durable_tasks.ExecutionCancelled(execution.cancel_reason)))
    elif execution.status == Status.FAILED and not errors:
        why = ErrorInfo.loads(execution.error)
        errors.append(ErrorInfo.of(durable_tasks.ExecutionFailed(why.type, why.message)))
    return [
        TaskError(exception_class_path=error.lineage[0], traceback=error.traceback or error.message)
        for error in errors
    ]
