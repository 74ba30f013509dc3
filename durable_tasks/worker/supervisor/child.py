"""One worker process, as its supervisor sees it."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from durable_tasks import conf
from durable_tasks.worker.supervisor import lifeline

_ASK_EVERY = 0.25


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        # A new interpreter and not a fork, so that it shares no connection, pool or lock.
        with theirs:
            self._process = subprocess.Popen(
                command,
                env=os.environ | lifeline.environment(theirs.fileno()),
                pass_fds=[theirs.fileno()],
            )
        self.pid = self._process.pid
        self.started_at = time.monotonic()
        self.worker_id: UUID | None = None
        self.said_goodbye = False
        self._problems = ["it is starting"]
        self._heard_at = self.started_at
        self._asked = False
        self._unread = b""

    def has_ended(self) -> bool:
        """Also takes in what it has said, which after its end is all that it ever said."""
        ended = self._process.poll() is not None
        self._listen()
        if ended:
            self._socket.close()
        elif not self._asked and time.monotonic() - self._heard_at > _ASK_EVERY:
            # One question at a time, so that a frozen child never fills the socket.
            self._asked = True
            self._send(lifeline.ASK_HEALTH)
        return ended

    def how_it_ended(self) -> str:
        status = self._process.returncode
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"

    def problems(self) -> list[str]:
        silence = time.monotonic() - self._heard_at
        if self.worker_id and silence > max(conf.get().lease.total_seconds() / 2, 1):
            return [f"it has not answered for {silence:.0f} s"]
        return self._problems

    def request_stop(self) -> None:
        self._send(lifeline.STOP)

    def kill(self) -> None:
        self._process.kill()

    def _send(self, order: bytes) -> None:
        with suppress(OSError):
            self._socket.send(order)

    def _listen(self) -> None:
        with suppress(OSError):
            while received := self._socket.recv(4096):
                self._unread += received
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._heard_at = time.monotonic()
            match json.loads(line):
                case {"worker_id": worker_id}:
                    self.worker_id = UUID(worker_id)
                case {"problems": problems}:
                    self._problems, self._asked = problems, False
                case {"goodbye": True}:
                    self.said_goodbye = True
