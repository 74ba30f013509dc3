"""A worker's end of the socket to its supervisor.

The supervisor sends single bytes, and the worker lines of JSON. The kernel closes the socket when
the supervisor dies, however it dies, which is how no worker is left behind.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Self
from uuid import UUID

from durable_tasks.worker.worker import Worker

_VARIABLE = "DURABLE_TASKS_LIFELINE"
ASK_HEALTH = b"?"
STOP = b"!"


def environment(descriptor: int) -> dict[str, str]:
    """What a process that is about to start needs to find its lifeline."""
    return {_VARIABLE: json.dumps([descriptor, time.time()])}


class Lifeline:
    def __init__(self, descriptor: int, started_at: float) -> None:
        # From before the interpreter started, and so before it read any code.
        self.started_at = started_at
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._sending = threading.Lock()

    @classmethod
    def inherited(cls) -> Self | None:
        """The lifeline that this process was started with, if a supervisor started it."""
        given = os.environ.pop(_VARIABLE, None)
        return cls(*json.loads(given)) if given else None

    def serve(self, worker: Worker) -> None:
        threading.Thread(
            target=self._obey, args=[worker], name="durable-lifeline", daemon=True
        ).start()

    def announce(self, worker_id: UUID) -> None:
        self._send(worker_id=str(worker_id))

    def say_goodbye(self) -> None:
        """An exit status would not do: a step can end the process with any."""
        self._send(goodbye=True)

    def _obey(self, worker: Worker) -> None:
        with suppress(OSError):
            while order := self._socket.recv(1):
                if order == STOP:
                    worker.request_stop("supervisor")
                else:
                    self._send(problems=worker.problems())
        worker.request_stop("orphaned")

    def _send(self, **message: object) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")
