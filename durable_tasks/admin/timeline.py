"""A page of history, with all that is drawn under each record."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from durable_tasks.admin import lanes, overlaps
from durable_tasks.insight import stored
from durable_tasks.insight.execution import history, near_misses, timeline
from durable_tasks.insight.execution.history import Entry
from durable_tasks.insight.reading import aware
from durable_tasks.insight.words import roughly
from durable_tasks.models import Execution, FailedAttempt, Step
from durable_tasks.protocol.records import ChildRecord, from_step
from durable_tasks.states import Outcome
from durable_tasks.values.errors import ErrorInfo


class Row(NamedTuple):
    lane: lanes.Lane
    # None where near misses were not looked for.
    search: near_misses.Search | None
    can_be_met: bool


@dataclass(frozen=True)
class Item:
    entry: Entry
    took: str
    attempts: list[tuple[FailedAttempt, ErrorInfo]]
    children: list[tuple[str, int]]
    chart: lanes.Chart | None
    rows: list[Row]
    # Of the calls that overlap, if this is the first of them on the page.
    overlap: overlaps.Chart | None

    @property
    def is_after_the_body(self) -> bool:
        return history.is_after_the_body(self.entry.step.kind, self.entry.step.key)


def read(
    execution: Execution, steps: Sequence[Step], now: datetime, *, with_events: bool
) -> list[Item]:
    """Near misses are other people's events, so they take the permission to view events."""
    entries = history.read(steps, now)
    attempts = timeline.attempts(steps)
    targets = {step.id: target for step in steps if (target := _started(step))}
    children = timeline.children(execution, list(targets.values()))
    searches = near_misses.find(execution, entries) if with_events else {}
    others = timeline.beside(execution, steps, overlaps.MAX_OTHERS + 1)
    side_by_side = overlaps.draw(entries, others, attempts, now)

    def item(entry: Entry) -> Item:
        step = entry.step
        found = {
            b.name: searches[key] for b in entry.branches if (key := (step.id, b.name)) in searches
        }
        chart = _chart(entry, found, now) if entry.branches else None
        is_open = step.status == Outcome.OPEN
        statuses = children[targets[step.id]] if step.id in targets else Counter()
        return Item(
            entry,
            _took(step),
            [(attempt, stored.error(attempt.error)) for attempt in attempts.get(step.id, ())],
            statuses.most_common(),
            chart,
            [
                Row(
                    lane,
                    found.get(lane.branch.name),
                    is_open and near_misses.applies(entry, lane.branch),
                )
                for lane in (chart.lanes if chart else ())
            ],
            side_by_side.get(step.id),
        )

    return [item(entry) for entry in entries]


def _chart(entry: Entry, searches: dict[str, near_misses.Search], now: datetime) -> lanes.Chart:
    step = entry.step
    misses = {
        name: [miss.emitted_at for miss in search.misses if not miss.is_routine]
        for name, search in searches.items()
    }
    settled = aware(step.finished_at) if step.finished_at else None
    return lanes.draw(entry.branches, aware(step.created_at), settled, now, misses)


def _started(step: Step) -> UUID | None:
    with suppress(*stored.MALFORMED):
        if isinstance(record := from_step(step), ChildRecord) and record.interest:
            return record.interest.target
    return None


def _took(step: Step) -> str:
    if step.kind not in timeline.TAKE_TIME or step.finished_at is None:
        return ""
    return roughly(step.finished_at - step.created_at)
