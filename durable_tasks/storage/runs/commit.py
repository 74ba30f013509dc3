"""The transaction in which a worker's writes are fenced and applied, a batch at a time.

Repeating it is safe, as when the answer to a commit was lost: a call that has an outcome keeps
it and brings nothing about again, and a write that gave up its claim is fenced the second time.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from durable_tasks.states import Cancellation
from durable_tasks.storage import locks, records
from durable_tasks.storage.executions import limits, progress
from durable_tasks.storage.locks import Patience
from durable_tasks.storage.postgres import db
from durable_tasks.storage.runs import calls, endings, histories
from durable_tasks.storage.sizes import Room
from durable_tasks.storage.waits import registration
from durable_tasks.storage.writes import (
    Answer,
    BackOff,
    Continue,
    Finish,
    FlagChangedArguments,
    HandBack,
    Load,
    Register,
    Release,
    Report,
    Save,
    Signal,
    Write,
)

_Handler = Callable[[Sequence[Any], Room | None], Sequence[Answer] | None]

# In this order: a step that timed out may still have a report in the batch that releases it.
_HANDLERS: dict[type[Write], _Handler] = {
    Load: lambda loads, room: (
        histories.load_large(loads, room) if room else [Signal.LARGE] * len(loads)
    ),
    Report: lambda reports, room: progress.merge(reports, large=room is not None),
    FlagChangedArguments: lambda flags, _: records.flag_changed_arguments(
        [flag.record_id for flag in flags]
    ),
    Save: lambda saves, _: [stored.record for stored in calls.save(saves)],
    Register: lambda waits, room: registration.register(waits, room),
    Finish: lambda finishes, _: endings.finish(finishes),
    BackOff: lambda back_offs, _: endings.back_off(back_offs),
    HandBack: lambda hand_backs, _: endings.hand_back(hand_backs),
    Continue: lambda continues, _: endings.continue_as_new(continues),
}


def commit(writes: Sequence[Write]) -> list[Answer]:
    """Apply the writes in one transaction, and answer each."""
    return commit_batch(writes, Room(), Patience.WAIT)


def commit_batch(writes: Sequence[Write], room: Room | None, patience: Patience) -> list[Answer]:
    """The same for a writer. One that has no `room` reads nothing large, and answers `LARGE`."""
    with db.transaction():
        answers = _fence(writes, patience)
        by_type = defaultdict(list)
        for write in writes:
            if write not in answers:
                by_type[type(write)].append(write)
        for type_, handler in _HANDLERS.items():
            if (group := by_type.get(type_)) and (handled := handler(group, room)):
                answers.update(zip(group, handled, strict=True))
        limits.released(
            [
                write.claim
                for write in writes
                if write.claim.limit
                and (isinstance(write, Release) or answers.get(write) is Signal.SUSPENDED)
            ]
        )
    return [answers.get(write, Signal.DONE) for write in writes]


def commit_with(work: Callable[[], Save]) -> Answer:
    """Commit what `work` writes together with the record that it returns, or neither.

    The execution is locked only afterwards, so that slow work holds nobody up.
    """
    with db.user_transaction():
        save = work()
        db.end_users_part()
        if refusal := _fence([save], Patience.WAIT).get(save):
            db.roll_back()
            return refusal
        (stored,) = calls.save([save])
        if not stored.is_new:
            db.roll_back()
        return stored.record


def _fence(writes: Sequence[Write], patience: Patience) -> dict[Write, Answer]:
    """Lock the executions, and answer the writes that must not go ahead."""
    locked, busy = locks.take({write.claim.execution_id for write in writes}, patience)
    now = time.monotonic()
    refusals: dict[Write, Answer] = {}
    for write in writes:
        claim = write.claim
        execution = locked.get(claim.execution_id)
        if execution is None or execution.claim != claim.token:
            refusals[write] = Signal.LOCKED if claim.execution_id in busy else Signal.FENCED
            continue
        claim.confirmed_at = now
        claim.cancellation, claim.cancel_reason = execution.cancellation, execution.cancel_reason
        if write.cancellable and execution.cancellation == Cancellation.REQUESTED:
            refusals[write] = Signal.CANCEL
    return refusals
