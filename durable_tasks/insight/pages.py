"""Paging by id, which needs no count and costs the same on every page."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.db.models import Model, QuerySet

M = TypeVar("M", bound=Model)
Row = TypeVar("Row")


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: list[Row]
    # The `before` of the next page. None at the end.
    next: Any
    # If the page is short because its window ended: how many rows that held.
    searched: int | None = None


def newest(
    indexed: QuerySet[M], matching: QuerySet[M], *, before: Any, limit: int, window: int | None
) -> Page[M]:
    """The newest of `matching` among the next `window` of `indexed`, which an index gives."""
    indexed, matching = indexed.order_by("-pk"), matching.order_by("-pk")
    if before is not None:
        indexed, matching = indexed.filter(pk__lt=before), matching.filter(pk__lt=before)
    edge = None
    if window:
        edge = next(iter(indexed.values_list("pk", flat=True)[window - 1 : window]), None)
    found = list((matching if edge is None else matching.filter(pk__gte=edge))[: limit + 1])
    if len(found) > limit:
        return Page(found[:limit], found[limit - 1].pk)
    return Page(found, edge, None if edge is None else window)
