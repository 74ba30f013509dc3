"""Recording calls that do not suspend, each with its effects. The caller holds the locks."""

import json
from collections.abc import Sequence
from typing import Any

from durable_tasks.states import Kind, Outcome
from durable_tasks.storage import outbox, records
from durable_tasks.storage.control import cancels
from durable_tasks.storage.executions import starts
from durable_tasks.storage.postgres import clock, db
from durable_tasks.storage.records import Stored
from durable_tasks.storage.waits import mailboxes, registration, subscriptions
from durable_tasks.storage.writes import Save


def save(saves: Sequence[Save]) -> list[Stored]:
    stored = records.upsert([_row(save) for save in saves])
    new = [save for save, result in zip(saves, stored, strict=True) if result.is_new]
    _log_failed_attempts([save for save in new if save.error and save.attempts])
    _forget_crashes([save for save in new if save.claim.crashes])
    starts.insert([child for save in new for child in save.children])
    _subscribe([save for save in new if save.interest])
    _close([save for save in new if save.kind is Kind.CLOSE and save.status is Outcome.SUCCEEDED])
    outbox.insert(
        [save.event for save in new if save.event]
        + [outbox.cancel_request(*save.cancel_child) for save in new if save.cancel_child]
    )
    if cancelled := [save for save in new if save.status is Outcome.CANCELLED]:
        registration.abandon([save.claim.locate(save.address) for save in cancelled])
        cancels.mark_delivered([save.claim.execution_id for save in cancelled])
    return stored


def _row(save: Save) -> dict[str, Any]:
    row = save.claim.locate(save.address) | clock.moment_columns(save.deadline)
    row.update(
        kind=save.kind.value,
        status=save.status.value,
        result=save.result,
        error=save.error,
        attempts=save.attempts,
        fingerprint=save.fingerprint,
        elapsed=save.elapsed,
    )
    if save.interest:
        row["detail"] = json.dumps({"interest": save.interest.to_json()})
    elif save.event:
        row["detail"] = json.dumps({"event_name": save.event.name})
    return row


def _log_failed_attempts(saves: Sequence[Save]) -> None:
    records.log_failures(
        [
            save.claim.locate(save.address) | {"attempt": save.attempts, "error": save.error}
            for save in saves
        ]
    )


def _forget_crashes(saves: Sequence[Save]) -> None:
    """Only crashes with no progress between them count against an execution."""
    if saves:
        db.query(
            "UPDATE durable_tasks_execution SET crashes = 0 WHERE id = ANY(%s::uuid[])",
            [db.array(save.claim.execution_id for save in saves)],
        )


def _subscribe(saves: Sequence[Save]) -> None:
    rows = []
    for save in saves:
        assert save.interest
        place = save.claim.locate(save.address)
        row = subscriptions.row(place, save.interest, is_mailbox=save.kind is Kind.LISTEN)
        if save.children:
            # They are made in this transaction, so they cannot have ended yet.
            row["looks_back"] = False
        rows.append(row)
    subscriptions.subscribe(mailboxes.adopt(rows))


def _close(saves: Sequence[Save]) -> None:
    places = [save.claim.locate(save.address) for save in saves]
    subscriptions.unsubscribe(places)
    subscriptions.mark_closed(places)
