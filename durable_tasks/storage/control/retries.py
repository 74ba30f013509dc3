"""Letting a failed execution go on."""

import json
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from durable_tasks.exceptions import RetryRefused
from durable_tasks.states import Kind, Outcome, Status
from durable_tasks.storage import locks
from durable_tasks.storage.dispatch import ends
from durable_tasks.storage.executions import status
from durable_tasks.storage.postgres import db, notify
from durable_tasks.storage.rows import ADDRESS_COLUMNS, Address, Interest, at_address, step_at
from durable_tasks.storage.waits import mailboxes, subscriptions
from durable_tasks.storage.waits.changes import stored_arrivals
from durable_tasks.values.errors import ErrorInfo


class _Failure(NamedTuple):
    """An execution, with the recorded outcome that ended it if there is one."""

    status: str
    continuation: int
    error: str | None
    record_id: int | None
    key: str | None
    outcome: str | None
    result: str | None
    detail: str | None


_FAILURE = """
SELECT execution.status, execution.continuation, execution.error, step.id, key, step.status,
    step.result, detail
FROM durable_tasks_execution execution
LEFT JOIN durable_tasks_step step ON step.id = failed_step_id
WHERE execution.id = %s::uuid
"""

_LIVE_WITH_ITS_KEY = f"""
SELECT rival.id FROM durable_tasks_execution failed, LATERAL (
    SELECT id FROM durable_tasks_execution
    WHERE task_name = failed.task_name AND dedupe_key = failed.dedupe_key AND status IN {db.LIVE}
    LIMIT 1
) rival
WHERE failed.id = %s::uuid
"""

_LATER_CALLS = """
SELECT kind, key FROM durable_tasks_step
WHERE execution_id = %s::uuid AND continuation = %s::int AND id > %s::bigint AND ordinal <= 0
    AND kind <> 'patched'
ORDER BY id LIMIT 11
"""

_REOPEN = """
UPDATE durable_tasks_step
SET status = 'open', result = NULL, error = NULL, attempts = 0, finished_at = NULL, deadline = NULL
WHERE id = %s::bigint
"""

_REOPEN_HANDLE = f"""
UPDATE durable_tasks_step step SET closed_at = NULL
FROM {db.given(ADDRESS_COLUMNS)} WHERE {at_address("step")} AND step.ordinal = given.ordinal
RETURNING detail, created_at
"""

_DETAIL = f"SELECT detail FROM {db.given(ADDRESS_COLUMNS)}, {step_at('step')}"

_HELD_EVENT = f"""
FROM durable_tasks_step step WHERE id = ANY(ARRAY(
    SELECT step.id FROM {db.given(ADDRESS_COLUMNS)}
    JOIN {step_at("step", "1")} ON true
))
"""

_FAILED_CHILDREN = """
SELECT id FROM durable_tasks_execution WHERE id = %(target)s::uuid AND status = 'failed'
UNION ALL
SELECT id FROM durable_tasks_execution
WHERE parent_id = %(parent)s::uuid AND map_id = %(target)s::uuid AND status = 'failed'
ORDER BY id
"""


def retry(execution_id: UUID, *, force: bool) -> None:
    def work() -> None:
        # Dispatch must not report the old end of a child that is being retried with it.
        locks.lock_dispatch()
        apply(execution_id, force=force)

    db.giving_way(work)


def check(execution_id: UUID, *, force: bool) -> None:
    """Raise `RetryRefused` unless it, and the children that failed it, can be retried now."""
    failure = _check_one(execution_id, force=force)
    if failure.outcome == Outcome.SUCCEEDED:
        owner = {"execution_id": execution_id, "continuation": failure.continuation}
        for child_id in _failed_children(owner, failure)[2]:
            check(child_id, force=force)


def _check_one(execution_id: UUID, *, force: bool) -> _Failure:
    rows = db.query(_FAILURE, [execution_id])
    if not rows or rows[0][0] != Status.FAILED:
        state = f"its status is {rows[0][0]!r}" if rows else "it no longer exists"
        raise RetryRefused(f"Only a failed execution can be retried, not {execution_id}: {state}.")
    failure = _Failure(*rows[0])
    if not force and (rivals := db.query(_LIVE_WITH_ITS_KEY, [execution_id])):
        raise RetryRefused(
            f"Execution {rivals[0][0]} is live with the same dedupe_key as {execution_id}. "
            "Let it end first, or pass force=True to run both."
        )
    from_race = not failure.record_id and ErrorInfo.loads(failure.error or "").type == "ChildFailed"
    if from_race and not force:
        raise RetryRefused(
            f"Execution {execution_id} failed on a child's end that a settled race holds, so a "
            "replay would end the same way. Catch ChildFailed in the code, then pass force=True."
        )
    if failure.record_id and not force:
        later = db.query(_LATER_CALLS, [execution_id, failure.continuation, failure.record_id])
        if later:
            names = ", ".join(f"{kind} {key!r}" for kind, key in later[:10])
            raise RetryRefused(
                f"After {failure.key!r} failed, execution {execution_id} went on to record "
                f"{names}{' and more' if len(later) > 10 else ''}. A retry would repeat "
                f"{failure.key!r} and undo none of that. Start a new execution, or pass force=True."
            )
    return failure


def apply(execution_id: UUID, *, force: bool, with_parent: bool = False) -> None:
    """Clear the outcome that ended it and queue it. The caller holds the dispatch lock."""
    locks.lock_executions([execution_id])
    failure = _check_one(execution_id, force=force)
    if failure.record_id:
        db.query(_REOPEN, [failure.record_id])
        owner = {"execution_id": execution_id, "continuation": failure.continuation}
        if failure.outcome == Outcome.TIMED_OUT:
            _listen_again(owner, failure)
        elif failure.outcome == Outcome.SUCCEEDED:
            _retry_children(owner, failure, force)
    db.query(
        "UPDATE durable_tasks_step SET attempts = 0 "
        "WHERE execution_id = %s::uuid AND status = 'open' AND attempts > 0",
        [execution_id],
    )
    status.retry(execution_id, with_parent=with_parent)
    notify.after_commit(notify.Topic.READY)


def _branches(owner: dict[str, Any], failure: _Failure) -> list[tuple[dict[str, Any], Any]]:
    described = json.loads(failure.detail or "{}")["branches"]
    return [(owner | Address(*branch["source"])._asdict(), branch) for branch in described]


def _listen_again(owner: dict[str, Any], failure: _Failure) -> None:
    """Reopen what a timeout closed, looking back so that the time in between loses nothing."""
    arrived = {arrival["branch"]: arrival for arrival in stored_arrivals(failure.result)}
    for place, branch in _branches(owner, failure):
        if branch["kind"] == Kind.LISTEN and branch["name"] in arrived:
            mailboxes.put_back([place | {"ordinal": arrived[branch["name"]]["ordinal"]}])
        elif branch["kind"] == Kind.SUBSCRIBE:
            ((detail, since),) = db.apply(_REOPEN_HANDLE, [place])
            _subscribe_unless_served(place, json.loads(detail)["interest"], since, branch)
        elif branch["kind"] == Kind.WAIT:
            since = datetime.fromisoformat(branch["subscribed_at"])
            _subscribe_unless_served(place, branch["interest"], since, branch)


def _subscribe_unless_served(
    place: dict[str, Any], stored: Any, since: datetime, branch: dict[str, Any]
) -> None:
    if not db.apply(f"SELECT 1 {_HELD_EVENT}", [place]):
        # In its old position it also gets an event whose transaction was open all the while.
        position = branch.get("position", {})
        row = subscriptions.row(place, Interest.from_json(stored, since), **position)
        subscriptions.subscribe([row])


def _retry_children(owner: dict[str, Any], failure: _Failure, force: bool) -> None:
    """The wait brought a failed child or map: forget that end and wait for the next."""
    place, target, child_ids = _failed_children(owner, failure)
    db.apply(f"DELETE {_HELD_EVENT}", [place])
    subscriptions.subscribe([subscriptions.row(place, Interest(target=target))])
    # Out of id order, but safe: no worker's batch holds a failed execution.
    for child_id in child_ids:
        apply(child_id, force=force, with_parent=True)
    # Not left to the look-back, which a cancel of the parent would take away.
    ends.let_in([target])


def _failed_children(
    owner: dict[str, Any], failure: _Failure
) -> tuple[dict[str, Any], UUID, list[UUID]]:
    """Where the child or map was started, its id, and the executions of it that are failed."""
    ((place, _),) = _branches(owner, failure)
    ((detail,),) = db.apply(_DETAIL, [place])
    target = UUID(json.loads(detail)["interest"]["target"])
    rows = db.query(_FAILED_CHILDREN, {"target": target, "parent": owner["execution_id"]})
    return place, target, [child_id for (child_id,) in rows]
