"""The list of executions, and the page of one."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import date
from django.utils import timezone
from django.utils.html import format_html

from durable_tasks.admin.paging import section
from durable_tasks.insight import details, history, stored
from durable_tasks.models import Execution

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Execution]
else:
    _ModelAdmin = admin.ModelAdmin

TIME_FORMAT = "Y-m-d H:i:s"
_LARGE_COLUMNS = ("arguments", "result", "error")


class _LightList(ChangeList):
    def get_queryset(self, *args: Any, **kwargs: Any) -> Any:
        return super().get_queryset(*args, **kwargs).defer(*_LARGE_COLUMNS)


class ExecutionAdmin(_ModelAdmin):
    list_display = ("execution", "state", "queue", "created", "finished")
    list_filter = ("status",)
    search_fields = ("id",)
    search_help_text = "An execution's id, or the start of one."
    # Ids ascend with time and are indexed. Any other order, or count, would read every row.
    ordering = ("-id",)
    sortable_by = ()
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    actions = None
    # The template draws the page. This only keeps Django from building a form for every column.
    fields = ("id",)

    class Media:
        css = {"all": ["durable_tasks/admin.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Execution | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Execution | None = None) -> bool:
        return False

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return _LightList

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Execution], search_term: str
    ) -> tuple[QuerySet[Execution], bool]:
        digits = search_term.strip().replace("-", "")
        if not search_term.strip():
            return queryset, False
        if not re.fullmatch("[0-9a-fA-F]{1,32}", digits):
            return queryset.none(), False
        # A range, since matching the id's text could not use the index.
        bounds = UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))
        return queryset.filter(id__range=bounds), False

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        return super().changelist_view(request, {"title": "Executions", **(extra_context or {})})

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        return super().render_change_form(
            request, context | _page(request, context["original"]), *args, **kwargs
        )

    @admin.display(description="execution")
    def execution(self, execution: Execution) -> str:
        return format_html(
            '{} <span class="durable-id">{}</span>', execution.task_name, execution.id
        )

    @admin.display(description="status")
    def state(self, execution: Execution) -> str:
        return format_html('<span class="durable-state {0}">{0}</span>', execution.status)

    @admin.display(description="created")
    def created(self, execution: Execution) -> str:
        return _local(execution.created_at)

    @admin.display(description="finished")
    def finished(self, execution: Execution) -> str:
        return _local(execution.finished_at) if execution.finished_at else "-"


def _local(moment: datetime) -> str:
    return date(timezone.localtime(moment) if timezone.is_aware(moment) else moment, TIME_FORMAT)


def _page(request: HttpRequest, execution: Execution) -> dict[str, Any]:
    return {
        "title": execution.task_name,
        "subtitle": str(execution.id),
        "time_format": TIME_FORMAT,
        "execution": execution,
        "overview": details.read(execution),
        "history": section(request, "history", execution.steps.order_by("id"), history.read),
        "subscriptions": section(
            request,
            "subscriptions",
            details.subscriptions(execution),
            lambda rows: [(row, details.listens_for(row)) for row in rows],
        ),
        "attempts": section(
            request,
            "attempts",
            execution.failed_attempts.order_by("-id"),
            lambda rows: [(row, stored.error(row.error)) for row in rows],
        ),
        "children": section(
            request, "children", execution.children.defer(*_LARGE_COLUMNS).order_by("id"), list
        ),
    }
