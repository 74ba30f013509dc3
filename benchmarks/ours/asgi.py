"""A site with one view, which streams an execution. Its queries go through a small pool."""

from uuid import UUID

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.urls import path

from durable_tasks import get_execution

NAME = "bench-readers"


def events(request: HttpRequest, id: UUID) -> HttpResponseBase:
    from durable_tasks.http import event_stream

    return event_stream(request, get_execution(id))


urlpatterns = [path("<uuid:id>", events)]


def application() -> object:
    settings.ROOT_URLCONF = __name__
    options = {"pool": {"min_size": 1, "max_size": 4}, "application_name": NAME}
    settings.DATABASES["default"]["OPTIONS"] = options
    return get_asgi_application()
