"""The admin of a table that only the engine may write."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path

from durable_tasks.admin.screen import Screen

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

View = Callable[..., HttpResponse]


class EngineAdmin(_ModelAdmin):
    """Keeps Django's URLs, permissions and log, and draws its own list and page.

    Django's own list counts and offsets, which would read every row.
    """

    actions = None

    def list_page(self, screen: Screen) -> HttpResponse:
        raise NotImplementedError

    def object_page(self, screen: Screen, found: Any) -> HttpResponse:
        raise NotImplementedError

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def route(self, pattern: str, name: str, view: View) -> URLPattern:
        """A further page, which takes the view permission and is called with a `Screen`."""

        def serve(request: HttpRequest) -> HttpResponse:
            screen = Screen(self.admin_site, request)
            screen.require(self.model)
            return view(screen)

        full_name = f"durable_tasks_{self.opts.model_name}_{name}"
        guarded = self.admin_site.admin_view(serve)
        # Under ATOMIC_REQUESTS an action would keep rows that workers need locked until the
        # request ends, and a cancel or a retry could not say whether it had worked.
        for alias in connections:
            guarded = transaction.non_atomic_requests(alias)(guarded)
        return path(pattern, guarded, name=full_name)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return self.list_page(self._reading(request))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        screen = self._reading(request)
        found = self.get_object(request, object_id)
        if found is None:
            missing: HttpResponse = self._get_obj_does_not_exist_redirect(  # type: ignore[attr-defined]
                request, self.opts, object_id
            )
            return missing
        return self.object_page(screen, found)

    def _reading(self, request: HttpRequest) -> Screen:
        screen = Screen(self.admin_site, request)
        screen.require(self.model)
        if request.method not in ("GET", "HEAD"):
            raise PermissionDenied
        return screen
