"""A record's status, in the word that suits its kind and its execution."""

from datetime import datetime

from durable_tasks.insight.reading import aware
from durable_tasks.models import Execution
from durable_tasks.protocol.records import Record, StepRecord
from durable_tasks.states import ENDED, Outcome, Status

RUNNING, RETRYING, PENDING = "running", "retrying", "pending"
# Still open in an execution that has ended.
UNFINISHED = "unfinished"
CANCELLED, CUT_SHORT = "cancelled", "cut short"
# Of a call that was ended from outside.
STOPPED = (CANCELLED, UNFINISHED, "closed")


def word_for(record: Record, execution: Execution, now: datetime) -> str:
    if record.is_open:
        return _while_open(record, execution, now)
    if isinstance(record, StepRecord) and record.was_cancelled:
        return CANCELLED
    if isinstance(record, StepRecord) and record.was_cut_short:
        return CUT_SHORT
    if record.status == Outcome.SUCCEEDED:
        return record.ONCE_MADE
    return record.status.replace("_", " ")


def _while_open(record: Record, execution: Execution, now: datetime) -> str:
    if execution.status in ENDED:
        return UNFINISHED
    if not isinstance(record, StepRecord):
        return "waiting"
    # The start of an attempt is not stored. A run begins one as soon as it is due.
    is_due = record.deadline is None or aware(record.deadline) <= now
    if is_due and execution.status == Status.RUNNING:
        return RUNNING
    return RETRYING if record.deadline else PENDING
