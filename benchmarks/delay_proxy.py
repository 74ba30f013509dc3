"""A loopback proxy that holds each request for a moment: `LISTEN_PORT SERVER_PORT SECONDS`.

It is one thread that sleeps until the next request is due, and it never reads what it forwards.
Requests that are in flight together are delayed together, as on a network.
"""

import select
import selectors
import socket
import sys
import time
from collections import deque

HOST = "127.0.0.1"
CHUNK_BYTES = 1 << 16


class End:
    """One side of a forwarded connection."""

    other: "End"

    def __init__(self, connection: socket.socket, *, is_client: bool) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.is_client = is_client
        self.is_open = True
        self.unsent = bytearray()


class DelayProxy:
    def __init__(self, port: int, server_port: int, hold: float) -> None:
        self._server_port = server_port
        self._hold = hold
        self._held: deque[tuple[float, End, bytes]] = deque()
        self._selector = selectors.DefaultSelector()
        self._listener = socket.create_server((HOST, port), backlog=256)
        self._selector.register(self._listener, selectors.EVENT_READ)

    def serve(self) -> None:
        while True:
            for key, events in self._wait():
                if key.data is None:
                    self._accept()
                    continue
                if events & selectors.EVENT_WRITE:
                    self._send(key.data, b"")
                if events & selectors.EVENT_READ:
                    self._receive(key.data)
            now = time.monotonic()
            while self._held and self._held[0][0] <= now:
                _, server, data = self._held.popleft()
                self._send(server, data)

    def _wait(self) -> list[tuple[selectors.SelectorKey, int]]:
        if not self._held:
            return self._selector.select()
        # epoll rounds its timeout up to whole milliseconds, and select() does not.
        timeout = max(self._held[0][0] - time.monotonic(), 0)
        readable, _, _ = select.select([self._selector], [], [], timeout)
        return self._selector.select(0) if readable else []

    def _accept(self) -> None:
        client = End(self._listener.accept()[0], is_client=True)
        server = End(socket.create_connection((HOST, self._server_port)), is_client=False)
        client.other, server.other = server, client
        for end in (client, server):
            self._selector.register(end.socket, selectors.EVENT_READ, end)

    def _receive(self, end: End) -> None:
        try:
            data = end.socket.recv(CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._close(end)
        elif end.is_client:
            self._held.append((time.monotonic() + self._hold, end.other, data))
        else:
            self._send(end.other, data)

    def _send(self, end: End, data: bytes) -> None:
        was_blocked = bool(end.unsent)
        end.unsent += data
        try:
            del end.unsent[: end.socket.send(end.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._close(end)
            return
        if bool(end.unsent) != was_blocked:
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if end.unsent else 0)
            self._selector.modify(end.socket, events, end)

    def _close(self, end: End) -> None:
        if end.is_open:
            for each in (end, end.other):
                each.is_open = False
                self._selector.unregister(each.socket)
                each.socket.close()


if __name__ == "__main__":
    proxy = DelayProxy(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
    print("listening", flush=True)
    proxy.serve()
