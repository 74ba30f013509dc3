"""What `ctx` calls return to be waited for later, alone or as branches of a race."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar
from uuid import UUID

from durable_tasks.client.handle import check_reason
from durable_tasks.events.filters import EventFilter
from durable_tasks.parsing import check_flag
from durable_tasks.replay import waits
from durable_tasks.replay.journal import Journal
from durable_tasks.replay.outcomes import Finished, results
from durable_tasks.states import Kind
from durable_tasks.storage import writes
from durable_tasks.storage.rows import Address
from durable_tasks.values.durations import Duration

E_co = TypeVar("E_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)


class Branch(Protocol[E_co]):
    """For annotations: anything that can be a branch of a race and brings an `E_co`."""

    def _arrives_as(self) -> E_co: ...


class Handle:
    _kind: ClassVar[Kind]

    def __init__(
        self, journal: Journal, address: Address, filter_: EventFilter[Any] | None = None
    ) -> None:
        self._journal = journal
        self._address = address
        self._filter = filter_
        self._calls = 0

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._address.key!r}>"

    def _enter(self, name: str) -> waits.Entrant:
        return waits.Entrant(writes.Branch(name, self._kind, self._address), self._filter)

    def _next_address(self) -> Address:
        """Each call on a handle is a record of its own."""
        self._calls += 1
        return self._address._replace(ordinal=-self._calls)

    def _wait(self, call: str, timeout: Duration | datetime | None) -> waits.Arrivals:
        self._journal.check(call)
        moment = waits.read_timeout(timeout)
        entrant = self._enter(self._address.key)
        return waits.wait(self._journal, self._next_address(), Kind.WAIT, [entrant], 1, moment)


class _EventHandle(Handle, Generic[E_co]):
    if TYPE_CHECKING:

        def _arrives_as(self) -> E_co: ...

    def wait(self, timeout: Duration | datetime | None = None) -> E_co:
        """Its event. Raises `WaitTimeout`, or `SubscriptionClosed` if it no longer listens."""
        event: E_co = self._wait("wait()", timeout).only()
        return event


class WaitHandle(_EventHandle[E_co]):
    """A subscription that keeps its first match. Losing a race or timing out closes it."""

    _kind = Kind.SUBSCRIBE


class Mailbox(_EventHandle[E_co]):
    """A subscription that keeps every match. Each wait, or race won, takes the next."""

    _kind = Kind.LISTEN

    def close(self) -> None:
        """Stop listening."""
        journal = self._journal
        journal.check("close()")
        journal.record(writes.Save(journal.claim, self._next_address(), Kind.CLOSE))


class Timer(Handle):
    """A branch that fires at a fixed time, and stays usable after losing a race."""

    _kind = Kind.TIMER

    def __init__(self, journal: Journal, address: Address, fires_at: datetime) -> None:
        super().__init__(journal, address)
        self._fires_at = fires_at

    if TYPE_CHECKING:

        def _arrives_as(self) -> datetime: ...

    def _enter(self, name: str) -> waits.Entrant:
        return waits.Entrant(writes.Branch(name, Kind.TIMER, self._address, None, self._fires_at))


class ChildHandle(Handle, Generic[R_co]):
    """An execution that this one started."""

    _kind = Kind.CHILD

    def __init__(self, journal: Journal, address: Address, id: UUID) -> None:
        super().__init__(journal, address)
        self.id = id

    if TYPE_CHECKING:

        def _arrives_as(self) -> Finished[R_co]: ...

    def result(self, timeout: Duration | datetime | None = None) -> R_co:
        """Wait for its result. Raises `ChildFailed` or `WaitTimeout`."""
        arrivals = self._wait("result()", timeout)
        result: R_co = results(arrivals.only(), arrivals.record_id)[0]
        return result

    def cancel(self, reason: str = "", force: bool = False) -> None:
        """Have it cancelled. This does not wait for its end."""
        journal = self._journal
        journal.check("cancel()")
        request = (self.id, check_reason(reason), check_flag(force, "force"))
        address = self._next_address()
        journal.record(writes.Save(journal.claim, address, Kind.CANCEL, cancel_child=request))


class MapHandle(Handle):
    _kind = Kind.MAP

    def results(self) -> list[Any]:
        arrivals = self._wait("ctx.map()", None)
        return results(arrivals.only(), arrivals.record_id)
