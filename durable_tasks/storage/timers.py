"""Moving executions whose time has come into the ready queue, and seeing what is to do."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from durable_tasks.storage import db, hints, locks, look_backs, outbox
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


_RUN_NOW = f"""
UPDATE durable_tasks_execution execution
SET status = 'pending', ready_at = {NOW}, wake_at = NULL
WHERE id = %(id)s::uuid AND wake_at IS NOT NULL AND NOT held AND NOT EXISTS (
    SELECT FROM durable_tasks_step
    WHERE execution_id = %(id)s::uuid AND continuation = execution.continuation
        AND status = 'open' AND kind NOT IN ('sleep', 'step')
)
RETURNING 1
"""

_END_PAUSES = f"""
UPDATE durable_tasks_step SET deadline = {NOW}
WHERE execution_id = %(id)s::uuid AND status = 'open' AND deadline > {NOW}
"""


def run_now(execution_id: UUID) -> bool:
    """End its delay, backoff or sleep. False if it is in none; a wait's timeout is not one."""
    with db.transaction():
        locks.lock_executions([execution_id])
        if not db.query(_RUN_NOW, {"id": execution_id}):
            return False
        db.query(_END_PAUSES, {"id": execution_id})
        hints.after_commit(hints.Hint.READY)
    return True
