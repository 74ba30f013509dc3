"""Tells workers that there is something to look at. Polling alone would be correct."""

import enum
import logging
import math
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
# After a notification its process keeps quiet for a time that the notification names. Whoever
# heard it looks this often, in seconds, until that time is over.
LOOK_EVERY = 0.01
# For a process that never pauses. It spares the sender round trips, and delays nothing.
QUIET_IN_A_STREAM = 0.1


class Hint(enum.StrEnum):
    READY = "ready"
    DISPATCH = "dispatch"
    # For this process alone, which has just put executions in line for their groups.
    UNGROUPED = "ungrouped"


NOTIFIED = (Hint.READY, Hint.DISPATCH)


# The workers of this process, which need no round trip to be told.
local_receivers: list[Callable[[Hint], None]] = []

_quiet_until = dict.fromkeys(Hint, 0.0)
_last_withheld = dict.fromkeys(Hint, -math.inf)
_salt = secrets.token_hex(4)


def _sender() -> str:
    return f"{_salt}{os.getpid()}"


def from_notification(payload: str) -> tuple[Hint, float] | None:
    """The hint, and how long its sender keeps quiet. None if this process has had it already."""
    match payload.split():
        case [word, sender, quiet_ms, *_] if word in NOTIFIED and quiet_ms.isdecimal():
            return (Hint(word), int(quiet_ms) / 1000) if sender != _sender() else None
    return None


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
    if hint not in NOTIFIED or not conf.get().listen:
        return
    now = time.monotonic()
    if now < _quiet_until[hint]:
        _last_withheld[hint] = now
        return
    quiet = QUIET_IN_A_STREAM if now - _last_withheld[hint] < LOOK_EVERY else LOOK_EVERY
    _quiet_until[hint] = now + quiet
    try:
        # On its own: inside a transaction, NOTIFY would serialise every commit on the server.
        db.query(f"NOTIFY {CHANNEL}, '{hint} {_sender()} {quiet * 1000:.0f}'")
    except Error as error:
        # The work itself is committed, and the caller must not be told otherwise.
        logger.debug("Could not notify the workers: %s", error)


_SENDERS = {hint: partial(_send, hint) for hint in Hint}
