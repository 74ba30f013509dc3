"""The transaction in which a worker's writes are fenced and applied, a batch at a time.

Repeating it is safe, as when the answer to a commit was lost: a call that has an outcome keeps
it and brings nothing about again, and a write that gave up its claim is fenced the second time.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from durable_tasks.states import Cancellation
from durable_tasks.storage import calls, db, gates, locks, progress, races, records, releases
from durable_tasks.storage.writes import (
    Answer,
    BackOff,
    Continue,
    Finish,
    FlagChangedArguments,
    HandBack,
    Register,
    Release,
    Report,
    Save,
    Signal,
    Write,
)

# In this order: a step that timed out may still have a report in the batch that releases it.
_HANDLERS: dict[type[Write], Callable[[Sequence[Any]], Sequence[Answer] | None]] = {
    Report: progress.merge,
    FlagChangedArguments: lambda flags: records.flag_changed_arguments(
        [flag.record_id for flag in flags]
    ),
    Save: lambda saves: [stored.record for stored in calls.save(saves)],
    Register: races.register,
    Finish: releases.finish,
    BackOff: releases.back_off,
    HandBack: releases.hand_back,
    Continue: releases.continue_as_new,
}


def commit(writes: Sequence[Write]) -> list[Answer]:
    """Apply the writes in one transaction, and answer each."""
    with db.transaction():
        answers = _fence(writes)
        by_type = defaultdict(list)
        for write in writes:
            if write not in answers:
                by_type[type(write)].append(write)
        for type_, handler in _HANDLERS.items():
            if (group := by_type.get(type_)) and (handled := handler(group)):
                answers.update(zip(group, handled, strict=True))
        gates.released(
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
        db.limit_silence()
        if refusal := _fence([save]).get(save):
            db.roll_back()
            return refusal
        (stored,) = calls.save([save])
        if not stored.is_new:
            db.roll_back()
        return stored.record


def _fence(writes: Sequence[Write]) -> dict[Write, Answer]:
    """Lock the executions, and answer the writes that must not go ahead."""
    locked = locks.lock_executions({write.claim.execution_id for write in writes})
    now = time.monotonic()
    refusals: dict[Write, Answer] = {}
    for write in writes:
        claim = write.claim
        execution = locked.get(claim.execution_id)
        if execution is None or execution.claim != claim.token:
            refusals[write] = Signal.FENCED
            continue
        claim.confirmed_at = now
        claim.cancellation, claim.cancel_reason = execution.cancellation, execution.cancel_reason
        if write.cancellable and execution.cancellation == Cancellation.REQUESTED:
            refusals[write] = Signal.CANCEL
    return refusals
