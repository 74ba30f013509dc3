"""Passes other processes' notifications on."""

import time
from collections.abc import Callable

from durable_tasks.storage.postgres import db, notify
from durable_tasks.storage.postgres.notify import Topic
from durable_tasks.worker.service import Presence, Service

_SLICE = 0.25


class Listener(Service):
    def __init__(self, presence: Presence, receive: Callable[[Topic, float], None]) -> None:
        super().__init__("listener", presence)
        self._receive = receive
        self._renew_at = 0.0

    def tick(self) -> float:
        wrapper = db.connection()
        is_new = wrapper.connection is None
        # Repeating it is how a connection that died without a word is noticed.
        if is_new or time.monotonic() > self._renew_at:
            notify.listen()
            self._renew_at = time.monotonic() + self.patience
        if is_new:
            # A sender that it did not hear may be keeping quiet still.
            for missed in notify.NOTIFIED:
                self._receive(missed, notify.QUIET_IN_A_STREAM)
        for notification in wrapper.connection.notifies(timeout=_SLICE):
            if heard := notify.from_notification(notification.payload):
                self._receive(*heard)
        return 0
