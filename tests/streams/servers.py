"""A site with one view, real servers for it on the loopback address, and a browser's reader."""

import json
import socket
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple

import uvicorn
from asgiref.sync import sync_to_async
from django.core.asgi import get_asgi_application
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.urls import path

from durable_tasks import get_execution
from durable_tasks.http import event_stream
from tests.side.live import PATIENCE

HOST = "127.0.0.1"


def plain_view(request, id):
    return event_stream(request, get_execution(id), request.GET.get("name", "default"))


async def async_view(request, id):
    return event_stream(request, await sync_to_async(get_execution)(id))


urlpatterns = [path("plain/<uuid:id>", plain_view), path("async/<uuid:id>", async_view)]


@contextmanager
def wsgi_server():
    """That of `runserver`. Yields its port."""
    with ThreadedWSGIServer((HOST, 0), WSGIRequestHandler) as server:
        server.set_app(get_wsgi_application())
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def asgi_server():
    config = uvicorn.Config(
        get_asgi_application(), lifespan="off", log_config=None, timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    with socket.create_server((HOST, 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


class Sent(NamedTuple):
    event: str
    id: str | None
    data: Any


class Browser:
    """One request. Iterating gives its events, parsed as `EventSource` would."""

    def __init__(self, port, url, headers):
        self._connection = HTTPConnection(HOST, port, timeout=PATIENCE)
        self._connection.request("GET", url, headers=headers)
        self.response = self._connection.getresponse()

    def line(self):
        """None at the end."""
        line = self.response.readline().decode()
        assert "\r" not in line
        return line.removesuffix("\n") if line else None

    def __iter__(self):
        return self

    def __next__(self):
        fields = {}
        while (line := self.line()) is not None:
            if not line and "data" in fields:
                data = json.loads(fields["data"], parse_constant=_not_json)
                return Sent(fields["event"], fields.get("id"), data)
            name, _, text = line.partition(": ")
            assert name in ("", "retry") or name not in fields
            fields[name] = text
        raise StopIteration

    def close(self):
        self.response.close()
        self._connection.close()


def _not_json(text):
    raise AssertionError(f"{text} is not JSON")
