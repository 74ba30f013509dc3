import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from durable_tasks import Event, Retry, StepFailed, task
from durable_tasks.admin.paging import PAGE_SIZE
from tests.admin.pages import url_of


class Ping(Event):
    n: int


@task
def sleeper(ctx):
    ctx.sleep("rest", "1d")


@task(retry=Retry(attempts=1))
def busy(ctx, rounds):
    """Each round adds to every section of the page."""
    for n in range(rounds):
        with pytest.raises(StepFailed):
            ctx.step("fail", int, "x")
        ping, child = ctx.subscribe("ping", Ping.where(n=n)), ctx.start("child", sleeper)
        ctx.wait_for_any("race", ping=ping, child=child, timeout=0)
    ctx.sleep("rest", "1d")


@task
def counting(ctx, count):
    early = ctx.subscribe("early", Ping.where(n=5))
    for n in range(count):
        ctx.step(f"step-{n}", int, n)
    ctx.wait_for_any("race", handle=early)


def test_queries_do_not_grow_with_the_execution(durable, admin_client):
    def queries(handle):
        with CaptureQueriesContext(connection) as captured:
            page = admin_client.get(url_of(handle)).text
        assert all(f'id="{name}"' in page for name in ("subscriptions", "attempts", "children"))
        return len(captured)

    small, large = busy.start(1), busy.start(PAGE_SIZE + 1)
    durable.drain()
    queries(small)  # Fills Django's cache of content types.

    assert queries(large) == queries(small)


def test_pages_hold_every_step_once(durable, read):
    handle = counting.start(2 * PAGE_SIZE)
    durable.drain()

    pages = [re.findall(r"step-(\d+)", read(handle, "history", history=n)) for n in (1, 2, 3)]

    assert [len(page) for page in pages] == [PAGE_SIZE - 1, PAGE_SIZE, 1]
    assert [int(n) for page in pages for n in page] == list(range(2 * PAGE_SIZE))


def test_branch_shows_a_filter_that_was_recorded_on_another_page(durable, read):
    handle = counting.start(PAGE_SIZE)
    durable.drain()

    assert "handle waiting Ping where n = 5" in read(handle, "history", history=2)


@pytest.mark.parametrize(("asked", "shown"), [("x", "step-0 "), ("99", "race waiting")])
def test_impossible_page_shows_the_first_or_the_last(durable, read, asked, shown):
    handle = counting.start(PAGE_SIZE)
    durable.drain()

    assert shown in read(handle, "history", history=asked)


def test_each_section_is_paged_without_moving_the_others(durable, admin_client):
    handle = busy.start(PAGE_SIZE + 1)
    durable.drain()

    response = admin_client.get(url_of(handle), {"history": 3})

    for name in ("subscriptions", "attempts", "children"):
        assert len(response.context[name].rows) == PAGE_SIZE
        assert f'href="?history=3&amp;{name}=2#{name}"' in response.text
