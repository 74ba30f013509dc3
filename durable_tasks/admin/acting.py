"""Confirming an action, carrying it out and logging it."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE
from django.http import HttpResponse

from durable_tasks.admin import confirmations, selection
from durable_tasks.admin.actions import Action, Refused
from durable_tasks.admin.confirmations import Confirmation, Report
from durable_tasks.admin.filters import ExecutionFilter
from durable_tasks.admin.screen import Screen
from durable_tasks.insight.words import counted
from durable_tasks.models import Execution

# Each takes a transaction, and all must fit in one request.
MAX_AT_ONCE = 500
_MAX_LISTED = 20
_MAX_REFUSALS = 3


def view(screen: Screen, action: Action) -> HttpResponse:
    screen.require(Execution, action.permission)
    request = screen.request
    chosen, has_more = selection.read(request, action, MAX_AT_ONCE)
    fitting = [execution for execution in chosen if execution.status in action.statuses]
    back = f"{screen.url('execution_changelist')}?{request.GET.urlencode()}"
    if "id" in request.GET and len(chosen) == 1:
        back = screen.url("execution_change", chosen[0].id)

    # Only ids that the person was shown are confirmed, never a filter that may match more by now.
    confirmed = "confirm" in request.POST and "all" not in request.POST
    form = action.form(request.POST if confirmed else None)
    confirmation = Confirmation.posted(screen) if form.is_valid() else None
    if confirmation and (fitting or confirmation.shown):
        shown, options = confirmation.shown, form.cleaned_data
        # A script was shown nothing, and means them as they are.
        still = [e for e in fitting if not shown or shown.get(e.id.hex) == action.premise(e)]
        moved_on = len(shown or chosen) - len(still)
        return confirmation.use(
            lambda: _carry_out(screen, action, still, options, moved_on, back),
            inputs=confirmations.digest(options),
            back=back,
        )
    if not fitting:
        meant_some = chosen or ("all" in request.POST and ExecutionFilter(request.GET).is_valid())
        why = (
            f"“{action.label}” applies to none of these."
            if meant_some
            else "No execution is selected."
        )
        return Report(back).add(messages.WARNING, f"{why} Nothing was changed.").send(screen)
    if form.is_valid():
        messages.warning(request, confirmations.EXPIRED)
    return screen.render(
        "confirm",
        "Executions",
        title=f"{action.label} {counted(len(fitting), 'execution')}?",
        action=action,
        form=form,
        confirmation=confirmations.issue(screen, {e.id.hex: action.premise(e) for e in fitting}),
        ids=" ".join(str(execution.id) for execution in fitting),
        listed=fitting[:_MAX_LISTED],
        unlisted=len(fitting[_MAX_LISTED:]),
        caution=action.caution(fitting),
        passed_over=len(chosen) - len(fitting),
        has_more=has_more,
        back=back,
    )


def _carry_out(
    screen: Screen,
    action: Action,
    executions: list[Execution],
    options: dict[str, Any],
    moved_on: int,
    back: str,
) -> Report:
    given = ", ".join(f"{name}={value!r}" for name, value in options.items() if value)
    done, refusals = [], []
    try:
        # In id order, in case a middleware holds a transaction that keeps its locks.
        for execution in reversed(executions):
            try:
                action.apply(execution.id, options)
                done.append(execution)
            except Refused as refusal:
                refusals.append(str(refusal))
    finally:
        if done:
            screen.log(
                done, CHANGE, f"{action.done} this execution{f' ({given})' if given else ''}."
            )
    report = Report(back)
    if done:
        report.add(messages.SUCCESS, f"{action.done} {counted(len(done), 'execution')}.")
    for text in refusals[:_MAX_REFUSALS]:
        report.add(messages.ERROR, text)
    if rest := len(refusals[_MAX_REFUSALS:]):
        report.add(messages.ERROR, f"{rest:,} more refused.")
    if moved_on:
        left = f"Left {counted(moved_on, 'execution')} alone that had moved on by then."
        report.add(messages.WARNING, left)
    return report
