"""An HTTP endpoint that says whether the worker can make progress."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import show

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int


def parse_address(value: object, name: str) -> Address:
    """Read `PORT`, `HOST:PORT` or `[IPV6]:PORT`."""
    host, colon, port = str(value).rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if bracketed else host
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 2**16
    # An empty host would mean every interface, which has to be asked for by name.
    if not is_port or (colon and not host) or (":" in host and not bracketed):
        raise InvalidValue(
            f"{name} {show(value)} is not a port from 1 to 65535, or an address and a port. "
            "Write it like 8081, 0.0.0.0:8081 or [::1]:8081."
        )
    return Address(host or LOOPBACK, int(port))


@contextmanager
def serving(address: Address, problems: Callable[[], list[str]]) -> Iterator[None]:
    """Answer on every path: 200 while there are no problems, and else 503 with one per line."""
    try:
        server = _Server(address, problems)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded.
        raise InvalidValue(
            f"The health check cannot listen on port {address.port} of {address.host}: "
            f"{getattr(error, 'strerror', error)}. Give another --health-port."
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, name="durable-health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


# Not http.server's own, which looks its name up in DNS before it starts.
class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: Address, problems: Callable[[], list[str]]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self.problems = problems
        super().__init__(address, _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def handle(self) -> None:
        # A probe that gave up is not worth a traceback.
        with suppress(ConnectionError):
            super().handle()

    def do_HEAD(self) -> None:
        self._send_headers()

    def do_GET(self) -> None:
        self.wfile.write(self._send_headers())

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_headers(self) -> bytes:
        problems = self.server.problems()
        body = "".join(f"{line}\n" for line in problems or ["ok"]).encode()
        self.send_response_only(HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return body
