"""What an operator can do to executions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django import forms

from durable_tasks.admin.screen import Screen
from durable_tasks.client.handle import ExecutionHandle
from durable_tasks.exceptions import ExecutionNotFound, RetryRefused
from durable_tasks.models import Execution
from durable_tasks.states import LIVE, Status
from durable_tasks.storage import timers


class Refused(Exception):
    """The action does not apply to this execution, for the reason given."""


@dataclass(frozen=True)
class Action:
    slug: str
    label: str
    permission: str
    # What it will do, for the confirmation, and what it did, for the message and the log.
    consequence: str
    done: str
    statuses: Collection[str]
    form: type[forms.Form]
    # Takes an id and the form's fields.
    perform: Callable[..., None]
    in_bulk: bool = True

    @property
    def url_name(self) -> str:
        return f"admin:durable_tasks_execution_{self.slug}"

    def apply(self, execution_id: UUID, options: dict[str, Any]) -> None:
        try:
            self.perform(execution_id, **options)
        except (RetryRefused, ExecutionNotFound) as refusal:
            raise Refused(str(refusal).replace("pass force=True", "tick “Force”")) from None


class _RetryForm(forms.Form):
    force = forms.BooleanField(
        required=False,
        help_text="Retry even if calls were recorded after the failure. Those are not undone.",
    )


class _CancelForm(forms.Form):
    reason = forms.CharField(required=False, max_length=2_000, widget=forms.TextInput({"size": 50}))
    force = forms.BooleanField(
        required=False, help_text="End it at once. No more of its code runs, not even clean-up."
    )


def _retry(execution_id: UUID, force: bool) -> None:
    ExecutionHandle(execution_id).retry(force=force)


def _cancel(execution_id: UUID, reason: str, force: bool) -> None:
    if not ExecutionHandle(execution_id).cancel(reason, force=force):
        raise Refused(f"Execution {execution_id} has already ended.")


def _run_now(execution_id: UUID) -> None:
    if not timers.run_now(execution_id):
        raise Refused(f"Execution {execution_id} is not in a delay, a backoff or a sleep.")


RUN_NOW = Action(
    "run-now",
    "Run now",
    "run_execution_now",
    "Its delay, backoff or sleep ends, and it goes on as soon as a worker is free.",
    "Ended the pause of",
    (Status.PENDING, Status.WAITING),
    forms.Form,
    _run_now,
    in_bulk=False,
)

ACTIONS = [
    Action(
        "retry",
        "Retry",
        "retry_execution",
        "A retry goes on from the failure, with fresh attempts. Finished steps do not run again.",
        "Retried",
        (Status.FAILED,),
        _RetryForm,
        _retry,
    ),
    RUN_NOW,
    Action(
        "cancel",
        "Cancel",
        "cancel_execution",
        "A cancelled execution may run its clean-up steps, and can never be retried. "
        "Its children are cancelled too, unless detached.",
        "Asked to cancel",
        (*LIVE, Status.FAILED),
        _CancelForm,
        _cancel,
    ),
]


def allowed(screen: Screen) -> list[Action]:
    return [action for action in ACTIONS if screen.can(Execution, action.permission)]


def offered(screen: Screen, execution: Execution, *, is_paused: bool) -> list[Action]:
    return [
        action
        for action in allowed(screen)
        if execution.status in action.statuses and (is_paused or action is not RUN_NOW)
    ]
