"""Every wait is "the first n of these branches". This makes one, and reads its outcome."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from durable_tasks.events.base import Event, decode_event, event_class
from durable_tasks.events.filters import EventFilter, as_filter
from durable_tasks.exceptions import ReplayMismatch, SubscriptionClosed, UsageError, WaitTimeout
from durable_tasks.parsing import show
from durable_tasks.replay import announcements
from durable_tasks.replay.journal import Journal
from durable_tasks.replay.outcomes import read_ends
from durable_tasks.states import Kind, Outcome
from durable_tasks.storage.postgres.clock import Moment
from durable_tasks.storage.rows import Address, Interest
from durable_tasks.storage.waits.changes import stored_arrivals
from durable_tasks.storage.writes import Branch, Register
from durable_tasks.values.durations import Duration, to_moment


class Entrant(NamedTuple):
    """A branch, with the filter whose class decodes its event."""

    branch: Branch
    filter: EventFilter[Any] | None = None


class Arrivals(NamedTuple):
    key: str
    record_id: int
    timed_out: bool
    # By branch, in the order of arrival. An end comes as a list of `Finished`.
    received: dict[str, Any]

    def events(self) -> dict[str, Any]:
        return as_events(self.received)

    def or_timeout(self) -> "Arrivals":
        if self.timed_out:
            timeout = WaitTimeout(self.key, self.events())
            timeout._record_id = self.record_id
            raise timeout
        return self

    def only(self) -> Any:
        (value,) = self.or_timeout().received.values()
        return value


def wait(
    journal: Journal,
    address: Address,
    kind: Kind,
    entrants: Sequence[Entrant],
    needed: int,
    timeout: Moment | None,
) -> Arrivals:
    """Return the stored outcome, or register: which settles the wait or ends this run."""
    record = journal.recall(address, kind)
    if record is None or record.status == Outcome.OPEN:
        branches = [entrant.branch for entrant in entrants]
        listened_for = json.loads(record.fingerprint or "{}") if record else {}
        for branch in branches:
            if branch.interest and branch.name in listened_for:
                check_same_event(
                    branch.source.key, listened_for[branch.name], branch.interest.event_name
                )
        register = Register(journal.claim, address, kind, branches, needed, timeout)
        record = journal.submit(register, address, kind)
        announcements.wait_ended(journal.claim, address.key, record)
    elif record.id == journal.claim.just_settled:
        announcements.wait_ended(journal.claim, address.key, record)
    if record.status == Outcome.FAILED:
        closed = SubscriptionClosed(record.error or address.key)
        closed._record_id = record.id
        raise closed
    filters = {entrant.branch.name: entrant.filter for entrant in entrants}
    received = read_arrivals(record.result, filters)
    return Arrivals(address.key, record.id, record.status == Outcome.TIMED_OUT, received)


def check_same_event(key: str, recorded: str, now: str) -> None:
    """Otherwise it would wait for ever under a name that nothing is emitted with any more."""
    if recorded != now:
        raise ReplayMismatch(
            f"The key {key!r} is subscribed to {recorded!r} but was replayed with {now!r}. If the "
            f"event has moved, declare it with name={recorded!r}; if not, use another key."
        )


def read_arrivals(
    result: str | None, filters: Mapping[str, EventFilter[Any] | None]
) -> dict[str, Any]:
    return {
        arrival["branch"]: _decode(arrival, filters.get(arrival["branch"]))
        for arrival in stored_arrivals(result)
    }


def as_events(received: Mapping[str, Any]) -> dict[str, Any]:
    """What was received as a race gives it: an execution's end is one `Finished`."""
    return {name: x[0] if isinstance(x, list) else x for name, x in received.items()}


def _decode(arrival: dict[str, Any], filter_: EventFilter[Any] | None) -> Any:
    name, payload = arrival["event_name"], arrival["payload"]
    if payload is None:
        return datetime.fromisoformat(arrival["at"]).astimezone(UTC)
    if name is None:
        return read_ends(payload)
    # The code may have dropped or changed the branch since it won.
    known = filter_ is not None and filter_.name == name
    cls: type[Event] = filter_.event_class if filter_ and known else event_class(name)
    return decode_event(cls, payload)


def read_timeout(timeout: Duration | datetime | None) -> Moment | None:
    return None if timeout is None else to_moment(timeout, "timeout")


def read_filter(value: object, call: str) -> EventFilter[Any]:
    if (filter_ := as_filter(value)) is None:
        raise UsageError(
            f"{call} got {show(value)}, not a filter. Pass an event class, or X.where(field=value)."
        )
    return filter_


def interest_in(filter_: EventFilter[Any]) -> Interest:
    return Interest(
        filter_.name, filter_.conditions, filter_.shape, filter_.index_key, since=filter_.look_back
    )
