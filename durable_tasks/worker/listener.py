"""Passes other processes' hints on."""

import time
from collections.abc import Callable

from durable_tasks.storage import db, hints
from durable_tasks.storage.hints import Hint
from durable_tasks.worker.service import Presence, Service

_SLICE = 0.25


class Listener(Service):
    def __init__(self, presence: Presence, receive: Callable[[Hint, float], None]) -> None:
        super().__init__("listener", presence)
        self._receive = receive
        self._renew_at = 0.0

    def tick(self) -> float:
        wrapper = db.connection()
        is_new = wrapper.connection is None
        # Repeating it is how a connection that died without a word is noticed.
        if is_new or time.monotonic() > self._renew_at:
            hints.listen()
            self._renew_at = time.monotonic() + self.patience
        if is_new:
            # A sender that it did not hear may be keeping quiet still.
            for missed in hints.NOTIFIED:
                self._receive(missed, hints.QUIET_IN_A_STREAM)
        for notification in wrapper.connection.notifies(timeout=_SLICE):
            if heard := hints.from_notification(notification.payload):
                self._receive(*heard)
        return 0
