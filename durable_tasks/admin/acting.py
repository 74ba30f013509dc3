"""Confirming an action, carrying it out and logging it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.admin.models import CHANGE
from django.http import HttpResponse, HttpResponseRedirect

from durable_tasks.admin.actions import Action, Refused
from durable_tasks.admin.filters import ExecutionFilter
from durable_tasks.admin.screen import Screen
from durable_tasks.insight import listing
from durable_tasks.insight.words import counted
from durable_tasks.models import Execution

# Each takes a transaction, and all must fit in one request.
MAX_AT_ONCE = 500
_MAX_LISTED = 20
_MAX_REFUSALS = 3


def view(screen: Screen, action: Action) -> HttpResponse:
    """The executions are named by `id`, or by `all` and the list's filter in the query string."""
    screen.require(Execution, action.permission)
    request = screen.request
    chosen, has_more = _chosen(screen, action)
    fitting = [execution for execution in chosen if execution.status in action.statuses]
    back = f"{screen.url('execution_changelist')}?{request.GET.urlencode()}"
    if "id" in request.GET and len(chosen) == 1:
        back = screen.url("execution_change", chosen[0].id)
    if not fitting:
        meant_some = chosen or ("all" in request.POST and ExecutionFilter(request.GET).is_valid())
        why = (
            f"“{action.label}” applies to none of these."
            if meant_some
            else "No execution is selected."
        )
        messages.warning(request, f"{why} Nothing was changed.")
        return HttpResponseRedirect(back)

    # Only ids that the person was shown are confirmed, never a filter that may match more by now.
    confirmed = "confirm" in request.POST and "all" not in request.POST
    form = action.form(request.POST if confirmed else None)
    if form.is_valid():
        _carry_out(screen, action, fitting, form.cleaned_data)
        if passed_over := len(chosen) - len(fitting):
            messages.warning(request, f"{counted(passed_over, 'execution')} had moved on by then.")
        return HttpResponseRedirect(back)
    return screen.render(
        "confirm",
        "Executions",
        title=f"{action.label} {counted(len(fitting), 'execution')}?",
        action=action,
        form=form,
        ids=" ".join(str(execution.id) for execution in fitting),
        listed=fitting[:_MAX_LISTED],
        unlisted=len(fitting[_MAX_LISTED:]),
        passed_over=len(chosen) - len(fitting),
        has_more=has_more,
        back=back,
    )


def _chosen(screen: Screen, action: Action) -> tuple[list[Execution], bool]:
    """The executions, and whether more may have been meant."""
    request = screen.request
    if "all" in request.POST:
        form = ExecutionFilter(request.GET)
        if not form.is_valid():
            return [], False
        # Or those that it has been through would fill every further batch.
        query = replace(form.query(), statuses=action.statuses)
        page = listing.find(query, before=form.cleaned_data["before"], limit=MAX_AT_ONCE)
        return page.rows, page.next is not None
    ids = []
    # Joined by spaces on the confirmation, since Django limits the number of fields.
    for text in " ".join(request.POST.getlist("id") or request.GET.getlist("id")).split():
        with suppress(ValueError):
            ids.append(UUID(text))
    rows = Execution.objects.filter(id__in=ids[:MAX_AT_ONCE]).defer(*listing.LARGE_COLUMNS)
    return list(rows.order_by("-id")), len(ids) > MAX_AT_ONCE


def _carry_out(
    screen: Screen, action: Action, executions: list[Execution], options: dict[str, Any]
) -> None:
    given = ", ".join(f"{name}={value!r}" for name, value in options.items() if value)
    done, refusals = [], []
    try:
        # In id order, in case the request is one transaction that keeps its locks.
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
    if done:
        messages.success(screen.request, f"{action.done} {counted(len(done), 'execution')}.")
    for text in refusals[:_MAX_REFUSALS]:
        messages.error(screen.request, text)
    if rest := len(refusals[_MAX_REFUSALS:]):
        messages.error(screen.request, f"{rest:,} more refused.")
