"""Executions that continue as new, whose earlier histories are out of sight or pruned."""

from io import StringIO

import pytest
from django.core.management import call_command

from durable_tasks import Event, emit, task
from durable_tasks.models import EmittedEvent, Step
from tests.admin.pages import OVERVIEW_URL, RACES_URL, section, url_of, url_of_event
from tests.support.engine.by_hand import prune_executions


class Ticked(Event):
    loop: int


@task
def looping(ctx):
    ctx.wait_for_any("next", tick=ctx.listen("ticks", Ticked.where(loop=1)))
    ctx.continue_as_new()


@pytest.fixture
def handle(durable):
    """A loop that took an event in each of four rounds, and waits in the fifth."""
    handle = looping.start()
    for _ in range(4):
        durable.drain()
        emit(Ticked(loop=1))
    durable.advance("2h")
    return handle


def prune():
    batches = prune_executions("1h")
    assert sum(batch.continuations for batch in batches) == 3


def test_event_that_an_earlier_continuation_took_is_no_near_miss(handle):
    shown = StringIO()

    call_command("durable", "show", str(handle.id), stdout=shown)

    assert "race 'next', waiting" in shown.getvalue()
    assert "near miss" not in shown.getvalue()


def test_event_that_a_pruned_continuation_took_is_no_near_miss(durable, handle, read):
    prune()
    assert "near miss" not in read(handle, "history")

    emit(Ticked(loop=2))
    durable.drain()

    assert "1 near miss" in read(handle, "history")


def test_mailbox_that_took_an_event_in_a_pruned_continuation_was_not_late(handle, admin_client):
    prune()

    page = admin_client.get(url_of_event(EmittedEvent.objects.earliest("id")))

    assert "too late" not in section(page, "receivers")


def test_links_to_a_pruned_continuation_still_open(handle, admin_client):
    record = Step.objects.earliest("id")
    prune()

    urls = [f"{url_of(handle)}?{query}" for query in (f"record={record.id}", "continuation=0")]
    pages = [admin_client.get(url, follow=True) for url in (*urls, OVERVIEW_URL, RACES_URL)]

    assert {page.status_code for page in pages} == {200}
