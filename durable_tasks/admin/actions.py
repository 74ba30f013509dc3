"""What an operator can do to executions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Max, Sum

from durable_tasks.admin.screen import Screen
from durable_tasks.client.handle import ExecutionHandle
from durable_tasks.exceptions import ExecutionNotFound, RetryRefused
from durable_tasks.insight.execution import diagnosis
from durable_tasks.models import Execution
from durable_tasks.states import LIVE, Status
from durable_tasks.storage.upkeep import timers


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
    # What a confirmation relies on. An execution in which it has changed since is left alone.
    premise: Callable[[Execution], str]
    # A warning for the confirmation, if these executions call for one.
    caution: Callable[[list[Execution]], str] = lambda executions: ""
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


def _uncompensated(executions: list[Execution]) -> str:
    failed = sum(execution.status == Status.FAILED for execution in executions)
    if not failed:
        return ""
    which = "It" if len(executions) == 1 else f"{failed:,} of these"
    return (
        f"{which} {'has' if failed == 1 else 'have'} failed. Cancelling a failed execution runs "
        "no clean-up or compensation: what its steps did stays done."
    )


def _run_now(execution_id: UUID) -> None:
    if not timers.run_now(execution_id):
        raise Refused(f"Execution {execution_id} is not in a delay, a backoff or a sleep.")


def _pause_shown(execution: Execution) -> str:
    """So that the end of a short backoff is never the end of the long sleep that followed it."""
    pauses = diagnosis.pauses(execution).aggregate(Max("id"), Max("deadline"), Sum("attempts"))
    return " ".join(map(str, (execution.wake_at, *pauses.values())))


def _several_pauses(executions: list[Execution]) -> str:
    if len(executions) > 1 or (count := diagnosis.pauses(executions[0]).count()) < 2:
        return ""
    return f"It is in {count:,} sleeps and pauses at once. All of them end."


RUN_NOW = Action(
    "run-now",
    "Run now",
    "run_execution_now",
    "Its delay, backoff or sleep ends, and it goes on as soon as a worker is free. Its waits "
    "stay open.",
    "Ended the pause of",
    (Status.PENDING, Status.WAITING),
    forms.Form,
    _run_now,
    premise=_pause_shown,
    caution=_several_pauses,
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
        premise=lambda execution: str(execution.finished_at),
    ),
    RUN_NOW,
    Action(
        "cancel",
        "Cancel",
        "cancel_execution",
        "A cancelled execution can never be retried. One that is under way may run its clean-up "
        "steps. Its children are cancelled too, unless detached.",
        "Asked to cancel",
        (*LIVE, Status.FAILED),
        _CancelForm,
        _cancel,
        premise=lambda execution: "live" if execution.status in LIVE else execution.status,
        caution=_uncompensated,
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
