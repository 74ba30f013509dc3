"""A loopback TCP proxy in front of PostgreSQL that breaks connections on request."""

import contextlib
import socket
import threading
from dataclasses import dataclass, field
from typing import Self

from tests.support.wire import ClientStream, confirms_commit

HOST = "127.0.0.1"
CHUNK_BYTES = 1 << 16


@dataclass
class _Trap:
    table: bytes
    silently: bool
    sprung: threading.Event = field(default_factory=threading.Event)


class Proxy:
    """Forwards `.port` to `target_port` until the block ends. It declines TLS, to read commits."""

    def __init__(self, target_port: int) -> None:
        self._target_port = target_port
        self._listener = socket.create_server((HOST, 0), backlog=128)
        self.port: int = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, name="proxy", daemon=True)
        self._lock = threading.Lock()
        self._links: set[_Link] = set()
        self._trap: _Trap | None = None
        self._refusing = False
        self._closing = False

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        # Closing a socket does not wake its accept() on every system.
        socket.create_connection((HOST, self.port)).close()
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def retarget(self, port: int) -> None:
        """New connections go to `port`. Open ones stay where they are."""
        self._target_port = port

    def refuse(self, refusing: bool = True) -> None:
        """While true, new connections are closed at once. Open ones carry on."""
        self._refusing = refusing

    def cut(self) -> int:
        """Close every connection at both ends, and return how many there were."""
        with self._lock:
            links, self._links = self._links, set()
        for link in links:
            link.close()
        return len(links)

    def black_hole(self) -> int:
        """Silence every open connection, and return how many there were. New ones work.

        Neither end hears when the other closes. The kernel still acknowledges what they send, so
        TCP's own keepalives and timeouts notice nothing.
        """
        with self._lock:
            links = [link for link in self._links if not link.silent]
        for link in links:
            link.silent = True
        return len(links)

    def lose_next_commit_answer(self, table: str = "", silently: bool = False) -> threading.Event:
        """Let the next transaction that writes commit, and keep the answer from its client.

        With `table`, it is the next that has a write naming that table. The connection is then
        cut, or black-holed if `silently`. The event is set once the server has answered.
        """
        trap = self._trap = _Trap(table.encode(), silently)
        return trap.sprung

    def disarm(self) -> None:
        """Withdraw a `lose_next_commit_answer` that no commit has met yet."""
        self._trap = None

    def _take_trap(self, writes: list[bytes]) -> _Trap | None:
        with self._lock:
            trap = self._trap
            if trap is None or not any(trap.table in statement for statement in writes):
                return None
            self._trap = None
            return trap

    def _forget(self, link: "_Link") -> None:
        with self._lock:
            self._links.discard(link)

    def _accept(self) -> None:
        while not self._closing:
            client, _ = self._listener.accept()
            # Throughout, or a connection let in before `refuse()` could escape the next `cut()`.
            with self._lock:
                if self._refusing or self._closing:
                    client.close()
                    continue
                try:
                    server = socket.create_connection((HOST, self._target_port))
                except OSError:
                    client.close()
                    continue
                self._links.add(link := _Link(self, client, server))
            threading.Thread(target=link.run, name="proxy-requests", daemon=True).start()


class _Link:
    """One client's connection, with a blocking thread for each direction."""

    def __init__(self, proxy: Proxy, client: socket.socket, server: socket.socket) -> None:
        self.silent = False
        self._proxy = proxy
        self._client = client
        self._server = server
        self._trap: _Trap | None = None
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        answers = threading.Thread(target=self._pass_answers, name="proxy-answers", daemon=True)
        with self._client, self._server:
            answers.start()
            self._pass_requests()
            answers.join()
        self._proxy._forget(self)

    def close(self) -> None:
        for end in (self._client, self._server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _pass_requests(self) -> None:
        stream = ClientStream()
        with contextlib.suppress(OSError):
            while data := self._client.recv(CHUNK_BYTES):
                if self.silent:
                    continue
                if stream.asks_for_encryption(data):
                    self._client.sendall(b"N")
                    continue
                if (writes := stream.committed_by(data)) and self._trap is None:
                    self._trap = self._proxy._take_trap(writes)
                self._server.sendall(data)
        if not self.silent:
            self.close()

    def _pass_answers(self) -> None:
        withheld = b""
        with contextlib.suppress(OSError):
            while data := self._server.recv(CHUNK_BYTES):
                if self.silent:
                    continue
                if self._trap is None:
                    self._client.sendall(data)
                elif confirms_commit(withheld := withheld[-16:] + data):
                    self.silent = self._trap.silently
                    self._trap.sprung.set()
                    if not self.silent:
                        break
        if not self.silent:
            self.close()
