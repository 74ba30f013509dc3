"""Which calls came after a failure, and which were cancelled for it. `retry()` needs to know."""

from collections.abc import Iterable, Iterator, Sequence

from durable_tasks.exceptions import RecordedOutcome
from durable_tasks.protocol.parts import RetryPlan
from durable_tasks.protocol.records import StepRecord
from durable_tasks.replay.core.calls import Call
from durable_tasks.states import Outcome
from durable_tasks.values.raised import leaves, members

# One more than a refusal names.
_LATER_KEPT = 11


class Failures:
    def __init__(self) -> None:
        # By record: how many calls the body had made when it received that failure.
        self._received: dict[int, int] = {}
        self._since_the_first: list[tuple[int, Call]] = []

    def note_received(self, calls: int, record_id: int | None) -> None:
        if record_id:
            self._received.setdefault(record_id, calls)

    def note_call(self, number: int, call: Call) -> None:
        if self._received:
            self._since_the_first.append((number, call))

    def plan(self, error: BaseException, unread: Sequence[Call]) -> RetryPlan:
        """For a body that ends with `error`, and has left the outcomes of these calls unread."""
        raised = [e._record_id for e in leaves(error) if isinstance(e, RecordedOutcome)]
        uncaught = [id_ for id_ in raised if id_]
        reopen = {*uncaught, *cancelled_because_of(error, unread), *_failed(unread)}
        first = min(
            (self._received[id_] for id_ in uncaught if id_ in self._received), default=None
        )
        later = [
            [call.kind.KIND, call.address.key]
            for number, call in self._since_the_first
            if first is not None and number > first and _left_a_trace(call, reopen)
        ]
        return RetryPlan(sorted(reopen), later[:_LATER_KEPT])


def cancelled_because_of(error: BaseException, calls: Iterable[Call]) -> list[int]:
    """The records of those that the body cancelled while it handled something behind `error`."""
    behind = {id(each) for each in _behind(error)}
    return [
        call.record.id
        for call in calls
        if call.record
        and _is_undone(call)
        and any(id(each) in behind for cause in call.cancelled_for for each in leaves(cause))
    ]


def _is_undone(call: Call) -> bool:
    """A call may have had its outcome before the cancel got to it."""
    record = call.record
    if isinstance(record, StepRecord):
        return record.was_cancelled
    return record is not None and (record.status == Outcome.CLOSED or bool(call.depends_on()))


def _behind(error: BaseException) -> Iterator[BaseException]:
    seen, ahead = set(), [error]
    while ahead:
        for each in members(ahead.pop()):
            if id(each) not in seen:
                seen.add(id(each))
                yield each
                ahead += [x for x in (each.__cause__, each.__context__) if x is not None]


def _failed(calls: Iterable[Call]) -> Iterator[int]:
    """Steps that failed beside the one that ended the body. One retry should do for all."""
    for call in calls:
        if isinstance(record := call.record, StepRecord) and record.has_failed:
            yield record.id


def _left_a_trace(call: Call, reopen: set[int]) -> bool:
    return call.record is not None and call.record.id not in reopen
