"""Starting children exactly once: each is inserted together with the record of its start."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from durable_tasks.client.task import Task
from durable_tasks.exceptions import InvalidValue, UsageError
from durable_tasks.parsing import show
from durable_tasks.replay.handles import ChildHandle, MapHandle
from durable_tasks.replay.journal import Journal
from durable_tasks.states import Kind
from durable_tasks.storage.executions import starts
from durable_tasks.storage.rows import Address, Interest, NewExecution, Record
from durable_tasks.storage.writes import HandBack, Save
from durable_tasks.values.codec import decode, encode, fingerprint


def start(
    journal: Journal, key: str, task: Task[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ChildHandle[Any]:
    journal.check("ctx.start()")
    address = journal.next_address(key)
    digest = fingerprint(args, kwargs)
    record = journal.recall(address, Kind.CHILD, digest)
    if record is None:
        child = task._prepare(args, kwargs)._replace(parent_id=journal.claim.execution_id)
        if not task._options.may_join_another:
            save = _save(journal, address, Kind.CHILD, child.id, digest)
            save.children = [child]
            record = journal.submit(save, address, Kind.CHILD)
        else:
            record = _start_unless_duplicate(journal, address, task, child, digest)
    return ChildHandle(journal, address, decode(record.result or ""))


def _start_unless_duplicate(
    journal: Journal, address: Address, task: Task[..., Any], child: NewExecution, digest: str
) -> Record:
    """On this thread's connection: the insert may wait for someone's open transaction."""

    def insert() -> Save:
        holder = task._insert(child).id
        if holder == journal.claim.execution_id:
            raise UsageError(
                f"The child {address.key!r} has the dedupe_key of the execution that starts it, "
                "which would wait for itself. Use another key, or ctx.continue_as_new()."
            )
        save = _save(journal, address, Kind.CHILD, holder, digest)
        save.cancellable = not journal.shields
        return save

    journal.begin(address, Kind.CHILD)
    try:
        answer = journal.host.write_with(insert)
    except Exception as error:
        if journal.host.lost_database(journal.claim, error):
            journal.release(HandBack(journal.claim))
        raise
    return journal.accept(answer, address, Kind.CHILD)


def map_over(
    journal: Journal, key: str, task: Task[..., Any], items: Iterable[Any], limit: int | None
) -> list[Any]:
    journal.check("ctx.map()")
    if limit is not None and (type(limit) is not int or not 1 <= limit < 2**31):
        raise InvalidValue(f"concurrency={show(limit)} is not a count. Give 1 or more, or None.")
    if isinstance(items, set | frozenset | str | bytes) or not isinstance(items, Iterable):
        raise UsageError(
            f"ctx.map({key!r}) needs a list of items, not {show(items)}. For a set, use sorted()."
        )
    items = list(items)
    address = journal.next_address(key)
    digest = fingerprint((items,), {})
    record = journal.recall(address, Kind.MAP, digest)
    if record is None:
        save = Save(journal.claim, address, Kind.MAP, result=encode(None), fingerprint=digest)
        if children := task._prepare_many([(item,) for item in items], "ctx.map()"):
            parent_id, map_id = journal.claim.execution_id, starts.new_id()
            save = _save(journal, address, Kind.MAP, map_id, digest)
            save.children = [
                child._replace(parent_id=parent_id, map_id=map_id, map_index=index, map_limit=limit)
                for index, child in enumerate(children)
            ]
        record = journal.submit(save, address, Kind.MAP)
    return MapHandle(journal, address).results() if decode(record.result or "") else []


def check_task(value: object, call: str) -> Task[..., Any]:
    if not isinstance(value, Task):
        raise UsageError(
            f"{call} got {show(value)}, not a task. Decorate it with @task, or run it with "
            "ctx.step()."
        )
    return value


def _save(journal: Journal, address: Address, kind: Kind, target: UUID, digest: str) -> Save:
    return Save(
        journal.claim,
        address,
        kind,
        result=encode(target),
        fingerprint=digest,
        interest=Interest(target=target),
    )
