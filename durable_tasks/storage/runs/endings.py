"""The ways in which a run gives up its claim, other than suspending. The caller holds the locks."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from durable_tasks.states import Cancellation, Status
from durable_tasks.storage import outbox, records
from durable_tasks.storage.executions import end_signals
from durable_tasks.storage.postgres import db, notify
from durable_tasks.storage.postgres.clock import NOW
from durable_tasks.storage.rows import Claim
from durable_tasks.storage.runs import calls
from durable_tasks.storage.waits import subscriptions
from durable_tasks.storage.writes import BackOff, Continue, Finish, HandBack
from durable_tasks.values.errors import ErrorInfo

FAIL_AFTER_CRASHES = 4

_UNCLAIMED = "worker_id = NULL, claim = NULL"

_FINISH = f"""
WITH finished AS (
    UPDATE durable_tasks_execution execution
    SET {_UNCLAIMED}, status = given.status, result = given.result, error = given.error,
        failed_step_id = given.failed_step_id, finished_at = {NOW}
    FROM {db.given("id uuid, status text, result text, error text, failed_step_id bigint")}
    WHERE {db.by_key("execution.id", "given.id")}
    RETURNING execution.id, watched
)
SELECT id FROM finished WHERE watched
"""

_BACK_OFF = f"""
UPDATE durable_tasks_execution execution
SET {_UNCLAIMED}, status = 'pending', attempt = given.attempt, crashes = 0,
    ready_at = CASE WHEN delay = 0 THEN {NOW} END,
    wake_at = CASE WHEN delay > 0 THEN {NOW} + make_interval(secs => delay) END
FROM {db.given("id uuid, attempt int, delay float8")} WHERE {db.by_key("execution.id", "given.id")}
"""

# It keeps its `ready_at`, and so its place in the queue.
_HAND_BACK = f"""
UPDATE durable_tasks_execution execution
SET {_UNCLAIMED}, status = 'pending', crashes = crashes + crashed::int,
    started_at = CASE WHEN NOT never_ran THEN started_at END
FROM {db.given("id uuid, crashed bool, never_ran bool")}
WHERE {db.by_key("execution.id", "given.id")}
RETURNING execution.id, crashes
"""

_CONTINUE = f"""
WITH continued AS (
    UPDATE durable_tasks_execution execution
    SET {_UNCLAIMED}, status = 'pending', arguments = given.arguments, attempt = 1, crashes = 0,
        continuation = continuation + 1, ready_at = {NOW}, limit_group = NULL
    FROM {db.given("id uuid, arguments text")}
    WHERE {db.by_key("execution.id", "given.id")}
    RETURNING execution.id, continuation
)
DELETE FROM durable_tasks_subscription sub USING continued
WHERE {db.by_key("sub.execution_id", "continued.id")}
    AND NOT (is_mailbox AND sub.continuation = continued.continuation - 1)
"""

_CRASHED = ErrorInfo(
    "WorkerCrashed",
    f"Its worker died or lost its database {FAIL_AFTER_CRASHES} times in a row while running "
    "it, the last times with nothing else in the process. Look for a step that runs out of "
    "memory, exits or crashes the interpreter.",
)


def finish(finishes: Sequence[Finish]) -> None:
    _end(
        [
            {
                "id": finish.claim.execution_id,
                "status": finish.status.value,
                "result": finish.result,
                "error": finish.error,
                "failed_step_id": finish.failed_step_id,
            }
            for finish in finishes
        ]
    )
    # A failed execution keeps listening, so that a retry misses nothing.
    subscriptions.unsubscribe_all(
        [f.claim.execution_id for f in finishes if f.status is not Status.FAILED]
    )
    records.log_failures(
        [_body_failure(f.claim, f.error) for f in finishes if f.error and not f.failed_step_id]
    )


def _end(rows: Sequence[dict[str, Any]]) -> None:
    outbox.announce_ends(id_ for (id_,) in db.apply(_FINISH, rows))


def back_off(back_offs: Sequence[BackOff]) -> None:
    steps = {back_off: back_off.step for back_off in back_offs if back_off.step}
    for back_off, stored in zip(steps, calls.save(list(steps.values())), strict=True):
        if not stored.is_new:
            # An atomic step that committed after all, and only lost the answer.
            back_off.delay = timedelta(0)
    records.log_failures([_body_failure(b.claim, b.error) for b in back_offs if b.error])
    rows = []
    for back_off in back_offs:
        claim, delay = back_off.claim, back_off.delay
        if back_off.step and not back_off.shielded and claim.cancellation == Cancellation.REQUESTED:
            delay = timedelta(0)
        attempt = claim.attempt + 1 if back_off.error else claim.attempt
        rows.append({"id": claim.execution_id, "attempt": attempt, "delay": delay.total_seconds()})
        if delay:
            notify.timer_set(delay)
        else:
            notify.after_commit(notify.Topic.READY)
    db.apply(_BACK_OFF, rows)


def _body_failure(claim: Claim, error: str) -> dict[str, Any]:
    return {
        "execution_id": claim.execution_id,
        "continuation": claim.continuation,
        "attempt": claim.attempt,
        "error": error,
    }


def hand_back(hand_backs: Sequence[HandBack]) -> None:
    _requeue(
        [
            {
                "id": hand_back.claim.execution_id,
                "crashed": hand_back.crashed,
                "never_ran": hand_back.claim.is_first and not hand_back.started,
            }
            for hand_back in hand_backs
        ]
    )


def take_away(execution_ids: Sequence[UUID], *, crashed: bool) -> None:
    """Hand back running executions on behalf of a worker that cannot."""
    _requeue([{"id": id_, "crashed": crashed, "never_ran": False} for id_ in execution_ids])


def _requeue(rows: Sequence[dict[str, Any]]) -> None:
    if not rows:
        return
    hopeless = [id_ for id_, crashes in db.apply(_HAND_BACK, rows) if crashes >= FAIL_AFTER_CRASHES]
    fail(hopeless, _CRASHED)
    notify.after_commit(notify.Topic.READY)


def fail(execution_ids: Sequence[UUID], error: ErrorInfo, *, announce: bool = True) -> None:
    """End executions whose body cannot be run. `announce` tells the signal's receivers."""
    _end([{"id": id_, "status": Status.FAILED, "error": error.dumps()} for id_ in execution_ids])
    if announce:
        end_signals.after_commit(execution_ids)


def continue_as_new(continues: Sequence[Continue]) -> None:
    """Begin an empty history. Only the ending continuation's mailboxes go on listening."""
    db.apply(_CONTINUE, [{"id": c.claim.execution_id, "arguments": c.arguments} for c in continues])
    notify.after_commit(notify.Topic.READY)
