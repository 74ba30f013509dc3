"""Checking the branches of a race, and waiting for the first few of them."""

from collections.abc import Mapping
from datetime import datetime

from durable_tasks.client.handle import ExecutionHandle
from durable_tasks.events.filters import as_filter
from durable_tasks.exceptions import UsageError
from durable_tasks.parsing import show
from durable_tasks.replay import waits
from durable_tasks.replay.handles import Handle
from durable_tasks.replay.journal import Journal
from durable_tasks.states import Kind
from durable_tasks.storage.rows import Address, Interest
from durable_tasks.storage.writes import Branch
from durable_tasks.values.durations import Duration
from durable_tasks.values.names import check_name

MAX_BRANCHES = 10_000

_CALLS = {
    Kind.RACE: "ctx.wait_for_any",
    Kind.WAIT_FOR_ALL: "ctx.wait_for_all",
    Kind.WAIT_FOR_SOME: "ctx.wait_for_some",
}


def race(
    journal: Journal,
    kind: Kind,
    key: str,
    needed: int,
    timeout: Duration | datetime | None,
    branches: Mapping[str, object],
) -> waits.Arrivals:
    journal.check(f"{_CALLS[kind]}()")
    call = f"{_CALLS[kind]}({key!r})"
    if _is_branch(timeout):
        raise UsageError(
            f"{call} got the branch {show(timeout)} as timeout=, a name that is reserved for a "
            "duration or a datetime. Give the branch another name."
        )
    moment = waits.read_timeout(timeout)
    _check_branches(journal, call, branches)
    if type(needed) is not int or not 1 <= needed <= len(branches):
        raise UsageError(
            f"{call} cannot wait for {show(needed)} of {len(branches)} branches. "
            f"Give a number from 1 to {len(branches)}."
        )
    address = journal.next_address(key)
    entrants = [_enter(address, name, value) for name, value in branches.items()]
    return waits.wait(journal, address, kind, entrants, needed, moment)


def _is_branch(value: object) -> bool:
    return isinstance(value, Handle | ExecutionHandle) or as_filter(value) is not None


def _check_branches(journal: Journal, call: str, branches: Mapping[str, object]) -> None:
    if not branches:
        raise UsageError(
            f"{call} has no branches. Name each by keyword, like paid=OrderPaid.where(id=1). "
            "To wait for time alone, use ctx.sleep()."
        )
    if len(branches) > MAX_BRANCHES:
        raise UsageError(
            f"{call} has {len(branches)} branches, and the limit is {MAX_BRANCHES}. Use one "
            "filter with __in, a mailbox from ctx.listen(), or ctx.map()."
        )
    seen: dict[object, str] = {}
    for name, value in branches.items():
        check_name(name, "a branch's name")
        if not _is_branch(value):
            raise UsageError(
                f"{call} got {name}={show(value)}, which is not a branch. Pass an event class, "
                "a filter, a timer, or the handle of a subscription, a mailbox or an execution."
            )
        if isinstance(value, Handle) and value._journal is not journal:
            raise UsageError(
                f"{call} got {name}={value!r} from another run. Keep handles in local variables."
            )
        if isinstance(value, ExecutionHandle) and value.id == journal.claim.execution_id:
            raise UsageError(f"{call} got {name}={value!r}, which is this execution. Remove it.")
        if isinstance(value, Handle | ExecutionHandle) and seen.setdefault(value, name) != name:
            raise UsageError(f"{call} got {value!r} as {seen[value]} and as {name}. Give it once.")


def _enter(race: Address, name: str, value: object) -> waits.Entrant:
    if isinstance(value, Handle):
        return value._enter(name)
    source = Address(f"{race.key}::{name}", race.occurrence, name)
    if isinstance(value, ExecutionHandle):
        return waits.Entrant(Branch(name, Kind.WAIT, source, Interest(target=value.id)))
    filter_ = waits.read_filter(value, name)
    return waits.Entrant(Branch(name, Kind.WAIT, source, waits.interest_in(filter_)), filter_)
