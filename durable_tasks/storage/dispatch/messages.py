"""Waking executions for their messages. That needs no dispatch lock, so a sender does it itself.

Workers do what it could not, and what comes for an execution that has ended.
"""

import logging
from collections.abc import Collection
from uuid import UUID

from django.db import Error

from durable_tasks.states import LIVE, Job
from durable_tasks.storage import locks, set_aside
from durable_tasks.storage.dispatch import deliveries
from durable_tasks.storage.locks import Locked, Patience
from durable_tasks.storage.messages import handing_on, places
from durable_tasks.storage.postgres import db, notify

logger = logging.getLogger("durable_tasks")

BATCH = 100

_DUE = f"pending AND {set_aside.not_resting(Job.MESSAGES, 'execution_id')}"

ANY_DUE = f"{db.least('execution_id', 'message', _DUE)} IS NOT NULL"

_NEXT = f"""
SELECT DISTINCT execution_id FROM (
    SELECT execution_id FROM durable_tasks_message WHERE {_DUE} ORDER BY execution_id LIMIT {BATCH}
) head
"""

# Returns the subscriptions that they may be for. Only a wait matches them with its filters.
_ARRIVE = f"""
WITH arrived AS (
    UPDATE durable_tasks_message message SET pending = false, position = {places.PLACE}
    WHERE execution_id = ANY(%s::uuid[]) AND pending RETURNING execution_id, name
)
SELECT sub.id FROM (SELECT DISTINCT * FROM arrived) names,
    {db.lookup("durable_tasks_subscription", "sub", "sub.execution_id = names.execution_id")}
WHERE sub.event_name = names.name
"""


def deliver_after_commit(message_id: int, execution_id: UUID) -> None:
    """Right after the commit, so that messages get their places in the order of their commits."""

    def try_now() -> None:
        try:
            with db.transaction(impatient=True):
                if not deliver_if_free([execution_id]):
                    places.draw_ticket(message_id)
        except Error as error:
            # The message is committed, and its sender must not be told otherwise.
            logger.debug("Left a message for %s to the workers: %s", execution_id, error)

    db.on_commit(try_now)


def deliver_if_free(execution_ids: Collection[UUID]) -> bool:
    """Whether that left nothing to the workers. It waits for no lock, so others may be held."""
    locked = locks.lock_executions(execution_ids, skip_locked=True)
    if not (is_done := len(_wake(locked)) == len(execution_ids)):
        notify.after_commit(notify.Topic.DISPATCH)
    return is_done


def deliver() -> int | None:
    """See to some of those that are pending. Returns for how many executions."""
    return set_aside.in_batches(
        Job.MESSAGES,
        lambda patience: _deliver(_next(), patience),
        lambda id_: _deliver([UUID(id_)], Patience.SKIP),
        _next,
    )


def _next() -> list[UUID]:
    return [id_ for (id_,) in db.query(_NEXT)]


def _deliver(ids: Collection[UUID], patience: Patience) -> int:
    locked, busy = locks.take(ids, patience)
    set_aside.note(Job.MESSAGES, busy)
    # Together, since one transaction may have sent to an execution and then to its successor.
    places.line_up([id_ for id_ in ids if id_ not in busy])
    for id_ in set(ids).difference(busy, _wake(locked)):
        handing_on.hand_on(id_, locked[id_].status if id_ in locked else None)
    places.drop_spent_tickets()
    return len(ids)


def _wake(executions: dict[UUID, Locked]) -> Collection[UUID]:
    """Returns those that are live."""
    live = {id_: each for id_, each in executions.items() if each.status in LIVE}
    if live:
        deliveries.wake([id_ for (id_,) in db.query(_ARRIVE, [db.array(live)])], live)
    return live
