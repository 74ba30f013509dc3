"""Registration: the one place where a wait of any kind gets its outcome.

The caller has locked the executions with `select_for_update`, so no event can be delivered to
them between reading their branches and suspending.
"""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from durable_tasks import conf
from durable_tasks.states import Cancellation, Kind, Outcome
from durable_tasks.storage import sizes
from durable_tasks.storage.postgres import db
from durable_tasks.storage.rows import ADDRESS_COLUMNS, Address, OpenWait, step_at
from durable_tasks.storage.sizes import Room
from durable_tasks.storage.verdict import Verdict, judge
from durable_tasks.storage.waits import subscriptions, wait_states
from durable_tasks.storage.waits.changes import Changes, is_race
from durable_tasks.storage.waits.wait_states import WaitState
from durable_tasks.storage.writes import Answer, Branch, Register, Signal


def register(waits: Sequence[Register], room: Room | None) -> list[Answer]:
    """Settle or suspend each wait."""
    changes = Changes()
    answers = [_register(state, changes, room) for state in wait_states.read(waits)]
    settled = changes.write()
    return [
        answer or settled[wait.claim.execution_id]
        for wait, answer in zip(waits, answers, strict=True)
    ]


def settle_at_claim(open_waits: Sequence[OpenWait]) -> None:
    """Settle sleeps and single waits from their stored description, which saves a transaction.

    Whatever the code may have come to see differently is left to the body's own call: a race
    may have other branches by now, and a timeout or a mailbox's event cannot be taken back.
    """
    waits = {wait: each.detail for each in open_waits if (wait := _as_stored(each))}
    if not waits:
        return
    changes = Changes()
    for state in wait_states.read_loaded(waits):
        verdict = _verdict(state, state.record and state.record.deadline)
        if verdict.settled and (verdict.winners or not state.lanes):
            _register(state, changes, room=None)
    settled = changes.write()
    for wait in waits:
        if record := settled.get(wait.claim.execution_id):
            wait.claim.history[wait.address] = record
            wait.claim.history_bytes += record.size
            wait.claim.just_settled = record.id


def _as_stored(open_wait: OpenWait) -> Register | None:
    claim, address, detail = open_wait
    record = claim.history[address]
    if claim.cancellation == Cancellation.REQUESTED:
        return None
    if record.kind == Kind.WAIT and not record.fingerprint:
        # Reopened by `retry()` and not suspended in since, so only the body knows its deadline.
        return None
    branches = [
        Branch(branch["name"], Kind(branch["kind"]), Address(*branch["source"]))
        for branch in detail.get("branches", ())
    ]
    if any(branch.kind is Kind.LISTEN for branch in branches):
        return None
    return Register(claim, address, Kind(record.kind), branches, 1, record.deadline)


def _register(state: WaitState, changes: Changes, room: Room | None) -> Answer | None:
    """Returns None where the answer is the record that `changes` is about to write."""
    wait, record, lanes = state.wait, state.record, state.lanes
    if record and record.status != Outcome.OPEN:
        return record

    deadline = _deadline(state)
    _forget_dropped_branches(state, changes)

    if closed := next((lane for lane in lanes if lane.closed), None):
        for lane in lanes:
            changes.let_go(wait, lane)
        changes.record(state, Outcome.FAILED, deadline, error=closed.branch.source.key)
        return None

    verdict = _verdict(state, deadline)
    winners = [lanes[position] for position in verdict.winners] if verdict.settled else []
    coming = sum(lane.size for lane in winners) or _undeliverable(lanes)
    size = wait.claim.history_bytes + coming
    if coming > sizes.LARGE and size > conf.get().max_history_bytes:
        wait.claim.history_bytes = size
        return Signal.PAST_LIMIT
    if any(lane.size and lane.payload is None for lane in winners):
        if room is None:
            return Signal.LARGE
        if not room.reserve(wait.claim, size):
            verdict = Verdict(verdict.winners, False, state.now + sizes.WAIT_FOR_ROOM)
    if verdict.settled:
        _settle(state, verdict.winners, deadline, changes)
        return None
    _suspend(state, verdict, deadline, changes)
    return Signal.SUSPENDED


def _undeliverable(lanes: Sequence[wait_states.BranchState]) -> int:
    """The size of what a branch waits for, if no history could hold it."""
    size = max((lane.postponed or 0 for lane in lanes), default=0)
    return size if size > conf.get().max_history_bytes else 0


def _verdict(state: WaitState, deadline: datetime | None) -> Verdict:
    lanes, needed, now = state.lanes, state.wait.needed, state.now
    if any(x.looking_back or x.postponed is not None or _will_look_back(x) for x in lanes):
        # What is still to come may be older than all that is here. Its coming wakes the wait.
        return Verdict([], settled=False)
    emitted_at, retry_at = state.overdue or (None, None)
    oldest = min(filter(None, (state.oldest_pending, emitted_at)), default=None)
    verdict = judge([lane.arrival for lane in lanes], needed, deadline, now, oldest)
    if retry_at and verdict.look_again_at and verdict.look_again_at <= now:
        # Timers do not wait for an event that is set aside, so it would be woken at once.
        return verdict._replace(look_again_at=retry_at)
    return verdict


def _deadline(state: WaitState) -> datetime | None:
    """The timeout starts at the first call, and no replay moves it."""
    timeout, record = state.wait.timeout, state.record
    if timeout is not None and record and record.deadline:
        return record.deadline
    return state.now + timeout if isinstance(timeout, timedelta) else timeout


def _will_look_back(lane: wait_states.BranchState) -> bool:
    interest = lane.branch.interest
    looks_back = interest is not None and (interest.since is not None or interest.target)
    return lane.needs_subscribing and bool(looks_back)


def _settle(
    state: WaitState, winners: list[int], deadline: datetime | None, changes: Changes
) -> None:
    """Store the outcome, remove the branches' subscriptions and close the losing handles."""
    wait, won = state.wait, set(winners)
    for position, lane in enumerate(state.lanes):
        if lane.branch.kind is Kind.SUBSCRIBE and position not in won:
            changes.close(wait, lane)
        elif lane.branch.kind is Kind.LISTEN and position in won:
            changes.take(wait, lane)
        changes.let_go(wait, lane)
    timed_out = len(winners) < wait.needed and wait.kind is not Kind.SLEEP
    outcome = Outcome.TIMED_OUT if timed_out else Outcome.SUCCEEDED
    changes.record(state, outcome, deadline, winners=[state.lanes[p] for p in winners])


def _suspend(
    state: WaitState, verdict: Verdict, deadline: datetime | None, changes: Changes
) -> None:
    """Subscribe the inline branches, tag all with the race's key, and give up the claim."""
    wait = state.wait
    race_step_key = wait.address.key if is_race(wait.kind) else None
    for lane in state.lanes:
        if lane.needs_subscribing:
            changes.subscribe(wait, lane, race_step_key)
        elif lane.subscribed and lane.race_step_key != race_step_key:
            changes.tag(wait, lane.branch.source, race_step_key)
    changes.record(state, Outcome.OPEN, deadline)
    changes.suspend(state, verdict.look_again_at, awaited=wait.needed - len(verdict.winners))


def _forget_dropped_branches(state: WaitState, changes: Changes) -> None:
    """A deploy may have taken branches out of the race while it was suspended."""
    sources = {lane.branch.source for lane in state.lanes}
    for described in state.described:
        if (source := Address(*described["source"])) not in sources:
            changes.drop(state.wait, source, inline=described["kind"] == Kind.WAIT)


_DETAILS = f"""
SELECT step.execution_id, step.continuation, detail FROM {db.given(ADDRESS_COLUMNS)}
JOIN {step_at("step")} ON true
WHERE detail IS NOT NULL
"""


def abandon(places: Sequence[dict[str, Any]]) -> None:
    """Take down waits that were cancelled. Their handles stay open for the compensation."""
    inline: list[dict[str, Any]] = []
    handles: list[dict[str, Any]] = []
    for execution_id, continuation, detail in db.apply(_DETAILS, places):
        owner = {"execution_id": execution_id, "continuation": continuation}
        for branch in json.loads(detail)["branches"]:
            place = owner | Address(*branch["source"])._asdict()
            (inline if branch["kind"] == Kind.WAIT else handles).append(place)
    subscriptions.unsubscribe(inline)
    subscriptions.tag(handles)
