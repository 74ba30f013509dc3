"""Gathers what a batch of registrations decided, and writes it with a statement per kind."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from durable_tasks.states import Kind, Outcome
from durable_tasks.storage import records
from durable_tasks.storage.executions import status
from durable_tasks.storage.postgres import clock, db, notify
from durable_tasks.storage.rows import ADDRESS_COLUMNS, Address, Record, step_at
from durable_tasks.storage.waits import mailboxes, subscriptions
from durable_tasks.storage.waits.wait_states import BranchState, WaitState
from durable_tasks.storage.writes import Register

# What `_arrival` writes, for payloads that are too large to be sent there and back.
_COPY_WINNERS = f"""
UPDATE durable_tasks_step SET result = (
    SELECT '[' || string_agg(row_to_json(arrival)::text, ',' ORDER BY n) || ']'
    FROM {db.given(f"n int, name text, at text, {ADDRESS_COLUMNS}")}
    LEFT JOIN {step_at("event")} ON true, LATERAL (
        SELECT name AS branch, at, given.ordinal, event.event_name, event.result AS payload
    ) arrival
)
WHERE id = %s::bigint RETURNING result
"""


def is_race(kind: Kind) -> bool:
    return kind in (Kind.RACE, Kind.WAIT_FOR_ALL, Kind.WAIT_FOR_SOME)


class Changes:
    def __init__(self) -> None:
        self._records: list[dict[str, Any]] = []
        self._large_winners: dict[UUID, list[dict[str, Any]]] = {}
        self._subscribe: list[dict[str, Any]] = []
        self._unsubscribe: list[dict[str, Any]] = []
        self._close: list[dict[str, Any]] = []
        self._tag: list[dict[str, Any]] = []
        self._take: list[dict[str, Any]] = []
        self._suspend: list[status.Suspension] = []

    def record(
        self,
        state: WaitState,
        outcome: Outcome,
        deadline: datetime | None,
        winners: Sequence[BranchState] = (),
        error: str | None = None,
    ) -> None:
        wait = state.wait
        row = wait.claim.locate(wait.address) | clock.moment_columns(deadline)
        row.update(kind=wait.kind.value, status=outcome.value, error=error)
        if wait.branches:
            detail: dict[str, Any] = {"needed": wait.needed, "branches": _describe(state)}
            if outcome is Outcome.TIMED_OUT and wait.kind is not Kind.RACE:
                detail["branches"] = _with_positions(detail["branches"], state.lanes)
            if detail != state.detail:
                row["detail"] = db.pack(detail)
            if any(lane.size and lane.payload is None for lane in winners):
                self._large_winners[wait.claim.execution_id] = [
                    wait.claim.locate(lane.branch.source)
                    | {"n": n, "name": lane.branch.name, "at": lane.at, "ordinal": lane.ordinal}
                    for n, lane in enumerate(winners)
                ]
            elif outcome in (Outcome.SUCCEEDED, Outcome.TIMED_OUT):
                row["result"] = db.pack([_arrival(lane) for lane in winners])
            elif outcome is Outcome.OPEN:
                # For a replay, which does not load the detail, to notice an event that has moved.
                names = {b.name: b.interest.event_name for b in wait.branches if b.interest}
                row["fingerprint"] = db.pack(names)
        self._records.append(row)

    def subscribe(self, wait: Register, lane: BranchState, race_step_key: str | None) -> None:
        assert lane.branch.interest
        place = wait.claim.locate(lane.branch.source)
        row = subscriptions.row(place, lane.branch.interest, race_step_key=race_step_key)
        self._subscribe.append(row)

    def tag(self, wait: Register, source: Address, race_step_key: str | None) -> None:
        self._tag.append(wait.claim.locate(source) | {"race_step_key": race_step_key})

    def drop(self, wait: Register, source: Address, *, inline: bool) -> None:
        """A subscription that the wait made goes with it; a handle's only loses its tag."""
        if inline:
            self._unsubscribe.append(wait.claim.locate(source))
        else:
            self.tag(wait, source, None)

    def let_go(self, wait: Register, lane: BranchState) -> None:
        inline = lane.branch.kind is Kind.WAIT
        if lane.subscribed and (inline or lane.race_step_key):
            self.drop(wait, lane.branch.source, inline=inline)

    def close(self, wait: Register, lane: BranchState) -> None:
        place = wait.claim.locate(lane.branch.source)
        self._close.append(place)
        if lane.subscribed:
            self._unsubscribe.append(place)

    def take(self, wait: Register, lane: BranchState) -> None:
        self._take.append(wait.claim.locate(lane.branch.source) | {"ordinal": lane.ordinal})

    def suspend(self, state: WaitState, wake_at: datetime | None, awaited: int) -> None:
        wait = state.wait
        listens = any(branch.kind is not Kind.TIMER for branch in wait.branches)
        key = wait.address.key if listens else None
        self._suspend.append(status.Suspension(wait.claim.execution_id, wake_at, key, awaited))
        if wake_at:
            notify.timer_set(wake_at - state.now)

    def write(self) -> dict[UUID, Record]:
        stored = records.upsert(self._records)
        subscriptions.unsubscribe(self._unsubscribe)
        subscriptions.mark_closed(self._close)
        subscriptions.subscribe(self._subscribe)
        subscriptions.tag(self._tag)
        mailboxes.take(self._take)
        status.suspend(self._suspend)
        written = {
            row["execution_id"]: result.record
            for row, result in zip(self._records, stored, strict=True)
        }
        for id_, winners in self._large_winners.items():
            ((result,),) = db.query(_COPY_WINNERS, [db.pack(winners), written[id_].id])
            written[id_] = written[id_]._replace(result=result)
        return written


def _with_positions(
    described: list[dict[str, Any]], lanes: list[BranchState]
) -> list[dict[str, Any]]:
    """So that a retry can subscribe again as of the same moment."""
    return [
        entry | {"position": json.loads(lane.position)} if lane.position else entry
        for entry, lane in zip(described, lanes, strict=True)
    ]


def _describe(state: WaitState) -> list[dict[str, Any]]:
    """The branches as they are stored. One that is known already keeps its description."""
    known = {(b["name"], *b["source"]): b for b in state.described}
    described = []
    for branch in state.wait.branches:
        entry = known.get((branch.name, *branch.source))
        if entry is None:
            entry = {"name": branch.name, "kind": branch.kind.value, "source": branch.source}
            if branch.interest:
                entry.update(interest=branch.interest.to_json(), subscribed_at=state.now)
            if branch.fires_at:
                entry["fires_at"] = branch.fires_at
        described.append(entry)
    return described


def _arrival(lane: BranchState) -> dict[str, Any]:
    """A winner as it is stored. The payload is copied, so a replay needs this record alone."""
    return {
        "branch": lane.branch.name,
        "at": lane.at,
        "ordinal": lane.ordinal,
        "event_name": lane.event_name,
        "payload": lane.payload,
    }


def stored_arrivals(result: str | None) -> list[dict[str, Any]]:
    """The winners of a settled wait, in the order of arrival."""
    arrivals: list[dict[str, Any]] = json.loads(result or "[]")
    return arrivals
