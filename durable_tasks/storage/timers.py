"""Moving executions whose time has come into the ready queue, and seeing what is to do."""

from datetime import datetime
from typing import NamedTuple

from durable_tasks.storage import db, hints, look_backs, outbox
from durable_tasks.storage.clock import NOW

BATCH = 2_000

# A wait for events is left alone while dispatch is behind its deadline: it could not settle.
_FIRE = f"""
UPDATE durable_tasks_execution
SET status = 'pending', ready_at = CASE WHEN NOT held THEN wake_at END, wake_at = NULL,
    waiting_on = NULL
WHERE id = ANY(ARRAY(
    SELECT id FROM durable_tasks_execution
    WHERE wake_at <= {NOW}
        AND (waiting_on IS NULL OR wake_at < coalesce({outbox.OLDEST_PENDING}, 'infinity'))
    ORDER BY wake_at LIMIT {BATCH} FOR NO KEY UPDATE SKIP LOCKED
))
RETURNING 1
"""

ANY_WORK = f"""(
    {outbox.OLDEST_PENDING} IS NOT NULL OR {look_backs.ANY_DUE}
    OR EXISTS (SELECT FROM durable_tasks_execution WHERE wake_at <= {NOW})
)"""

_AGENDA = f"""
SELECT {NOW}, {outbox.OLDEST_PENDING} IS NOT NULL, {look_backs.ANY_DUE},
    (SELECT min(wake_at) FROM durable_tasks_execution WHERE wake_at IS NOT NULL)
"""


class Agenda(NamedTuple):
    now: datetime
    has_events: bool
    has_look_backs: bool
    next_timer: datetime | None

    @property
    def has_due_timers(self) -> bool:
        return self.next_timer is not None and self.next_timer <= self.now

    @property
    def has_work(self) -> bool:
        return self.has_events or self.has_look_backs or self.has_due_timers


def agenda() -> Agenda:
    """All that an idle worker has to ask, in one statement."""
    return Agenda(*db.query(_AGENDA)[0])


def fire() -> int:
    with db.transaction():
        count = len(db.query(_FIRE))
        if count:
            hints.after_commit(hints.Hint.READY)
    return count
