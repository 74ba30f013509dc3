"""The parts of a page that can grow without bound, each paged by its own parameter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from django.core.paginator import Paginator
from django.db.models import Model, QuerySet
from django.http import HttpRequest

M = TypeVar("M", bound=Model)

PAGE_SIZE = 50


class Link(NamedTuple):
    label: str
    # Empty for the current page and for an ellipsis.
    url: str
    is_current: bool


@dataclass(frozen=True)
class Section:
    rows: Sequence[Any]
    count: int
    links: list[Link]


def section(
    request: HttpRequest, name: str, rows: QuerySet[M], read: Callable[[list[M]], Sequence[Any]]
) -> Section:
    """The page of `rows` that the parameter `name` asks for, or the nearest, through `read`."""
    paginator = Paginator(rows, PAGE_SIZE)
    page = paginator.get_page(request.GET.get(name))

    def link(number: int | str) -> Link:
        if number == page.number or not isinstance(number, int):
            return Link(str(number), "", number == page.number)
        query = request.GET.copy()
        query[name] = str(number)
        return Link(str(number), f"?{query.urlencode()}#{name}", is_current=False)

    numbers = paginator.get_elided_page_range(page.number) if page.has_other_pages() else ()
    return Section(read(list(page)), paginator.count, [link(number) for number in numbers])
