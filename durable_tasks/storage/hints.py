"""Tells workers that there is something to look at. Polling alone would be correct."""

import enum
import logging
import os
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from django.db import Error

from durable_tasks import conf
from durable_tasks.storage import db
from durable_tasks.storage.clock import Moment

logger = logging.getLogger("durable_tasks")

CHANNEL = "durable_tasks"
# A process notifies at most once in this many seconds; a notified worker looks again after it.
QUIET_PERIOD = 0.01


class Hint(enum.StrEnum):
    READY = "ready"
    DISPATCH = "dispatch"


# The workers of this process, which need no round trip to be told.
local_receivers: list[Callable[[Hint], None]] = []

_last_sent = dict.fromkeys(Hint, 0.0)
_salt = secrets.token_hex(4)


def _sender() -> str:
    return f"{_salt}{os.getpid()}"


def from_notification(payload: str) -> Hint | None:
    """The hint in a notification, unless this process sent it and so has had it already."""
    word, _, sender = payload.partition(" ")
    return Hint(word) if word in list(Hint) and sender != _sender() else None


def listen() -> None:
    db.query(f"LISTEN {CHANNEL}")


def after_commit(hint: Hint) -> None:
    """Send the hint once this thread's transaction has committed."""
    db.on_commit(_SENDERS[hint])


def timer_set(due: Moment) -> None:
    """Hint at a timer, unless the next poll will see it in good time."""
    if not isinstance(due, timedelta) or due < 2 * conf.get().poll_interval:
        after_commit(Hint.DISPATCH)


def _send(hint: Hint) -> None:
    for receive in local_receivers:
        receive(hint)
    now = time.monotonic()
    if not conf.get().listen or now - _last_sent[hint] < QUIET_PERIOD:
        return
    _last_sent[hint] = now
    try:
        # On its own: inside a transaction, NOTIFY would serialise every commit on the server.
        db.query(f"NOTIFY {CHANNEL}, '{hint} {_sender()}'")
    except Error as error:
        # The work itself is committed, and the caller must not be told otherwise.
        logger.debug("Could not notify the workers: %s", error)


_SENDERS = {hint: partial(_send, hint) for hint in Hint}
