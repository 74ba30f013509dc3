"""Offering executions' unread messages to their waits. The caller holds the executions' locks.

A message stays unread until a wait settles with it, so a branch that loses takes nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from uuid import UUID

from durable_tasks.events import predicates
from durable_tasks.protocol import sizes
from durable_tasks.protocol.verdict import Arrival
from durable_tasks.storage.messages import handing_on, places
from durable_tasks.storage.postgres import db
from durable_tasks.storage.waits.wait_states import BranchState, Offer, WaitState

# How many of one name a shared batch reads for an execution, and how many more are read at once.
FIRST_PAGE, PAGE = 8, 1_000
# How long a wait is put off while an earlier holder of its execution's key is locked.
_COME_BACK = timedelta(milliseconds=250)

_SIZE = "octet_length(payload)"
_WANTED = "n int, owner uuid, wanted text, after bigint, after_id bigint, most int, small bool"

# A row without a payload ends its page. Any size goes in a first row that is not to be `small`.
_PAGES = f"""
SELECT n, position, id, sent_at, CASE
    WHEN {_SIZE} > {sizes.LARGE} AND small THEN NULL
    WHEN sum({_SIZE}) FILTER (WHERE {_SIZE} <= {sizes.LARGE} OR NOT small)
        OVER (ORDER BY n, position, id) - {_SIZE} < {sizes.BATCH} THEN payload
END
FROM {db.given(_WANTED)}, LATERAL (
    SELECT * FROM durable_tasks_message
    WHERE execution_id = owner AND name = wanted AND read_at IS NULL
        AND (position, id) > (after, after_id)
    ORDER BY position, id LIMIT most
) message
ORDER BY n, position, id
"""


class NeedsRoom(Exception):
    """There is more to read than a batch that executions share may take on."""


@dataclass(eq=False)
class _Unread:
    position: int
    id: int
    sent_at: datetime
    payload: str

    @cached_property
    def facts(self) -> predicates.Facts:
        return predicates.read_payload(self.payload)


class _Inbox:
    """The first of one execution's unread messages of one name."""

    def __init__(self, execution_id: UUID, name: str) -> None:
        self.is_whole = False
        self._execution_id, self._name = execution_id, name
        self._messages: list[_Unread] = []
        self._by_shape: dict[str, dict[int, list[_Unread]]] = {}

    def next_page(self, n: int, most: int, *, small: bool) -> dict[str, Any]:
        last = self._messages[-1] if self._messages else None
        where = {"owner": self._execution_id, "wanted": self._name}
        after = {"after": last.position if last else 0, "after_id": last.id if last else 0}
        return where | after | {"n": n, "most": most, "small": small}

    def add(self, rows: Sequence[Any], most: int) -> None:
        self._by_shape.clear()
        for row in rows:
            if row[-1] is None:
                return
            self._messages.append(_Unread(*row))
        self.is_whole = len(rows) < most

    def matching(self, shape: str, index_key: int, conditions: str) -> Iterator[_Unread]:
        if shape not in self._by_shape:
            by_key = self._by_shape[shape] = defaultdict(list)
            for message in self._messages:
                by_key[predicates.index_key(self._name, shape, message.facts)].append(message)
        for message in self._by_shape[shape].get(index_key, ()):
            if predicates.matches(conditions, message.facts):
                yield message


class Inboxes:
    """Those of one batch of waits. With no message among them, it makes no query."""

    def __init__(self, states: Sequence[WaitState], *, has_room: bool) -> None:
        self._has_room = has_room
        self._inboxes: dict[tuple[UUID, str], _Inbox] = {}
        self._kept_waiting: Collection[UUID] = ()
        claims = set()
        for state in states:
            for name in _open_to_messages(state):
                claims.add(claim := state.wait.claim)
                self._inboxes[claim.execution_id, name] = _Inbox(claim.execution_id, name)
        if claims:
            self._kept_waiting = handing_on.fetch(claims)
            places.line_up([claim.execution_id for claim in claims])
            _read(list(self._inboxes.values()), FIRST_PAGE, small=True)

    def offer(self, state: WaitState, taken: Container[int | None] = ()) -> WaitState:
        """The same, with each branch's first message where that came before its event."""
        if not self._inboxes:
            return state
        execution_id = state.wait.claim.execution_id
        by_name = _open_to_messages(state)
        if by_name and execution_id in self._kept_waiting:
            return state._replace(put_off_until=state.now + _COME_BACK)
        offered: dict[int, _Unread] = {}
        for name, branches in by_name.items():
            offered |= self._share_out(
                self._inboxes[execution_id, name], branches, state.wait.needed, taken
            )
        all_branches, at = list(state.branches), None
        in_line = sorted(offered.items(), key=lambda pair: (pair[1].position, pair[1].id))
        for place, (n, message) in enumerate(in_line, 1):
            # None may rank ahead of one that committed before it.
            at, each = max(at or message.sent_at, message.sent_at), all_branches[n]
            arrival = Arrival(at, place=place, listens=each.subscribed and not each.at)
            all_branches[n] = each.with_message(Offer(message.id, arrival), message.payload)
        return state._replace(branches=all_branches)

    def _share_out(
        self,
        inbox: _Inbox,
        branches: dict[int, BranchState],
        needed: int,
        taken: Container[int | None],
    ) -> dict[int, _Unread]:
        """A message goes to the first branch that it matches and that has nothing earlier."""
        while True:
            offered, used, served = {}, set(), 0
            for n, each in branches.items():
                matches = inbox.matching(*each.wanted)
                first = next((x for x in matches if x not in used and x.id not in taken), None)
                served += first is not None
                if first and not (each.at and each.at <= first.sent_at):
                    offered[n] = first
                    used.add(first)
            if inbox.is_whole or served == len(branches) or len(offered) >= needed:
                return offered
            if not self._has_room:
                raise NeedsRoom
            _read([inbox], PAGE, small=False)


def _open_to_messages(state: WaitState) -> dict[str, dict[int, BranchState]]:
    """By event name and position: the branches for which its execution may have a message."""
    by_name: dict[str, dict[int, BranchState]] = {}
    if not state.wait.closes and (state.record is None or state.record.is_open):
        for n, each in enumerate(state.branches):
            if each.has_messages and each.branch.filter and not (each.closed or each.message_id):
                by_name.setdefault(each.branch.filter.name, {})[n] = each
    return by_name


def _read(inboxes: Sequence[_Inbox], most: int, *, small: bool) -> None:
    pages = defaultdict(list)
    wanted = [inbox.next_page(n, most, small=small) for n, inbox in enumerate(inboxes)]
    for n, *row in db.apply(_PAGES, wanted):
        pages[n].append(row)
    for n, inbox in enumerate(inboxes):
        inbox.add(pages[n], most)
