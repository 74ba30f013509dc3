"""`MAX_HISTORY_BYTES`, and values too large for the batches that all executions share."""

import pytest

from durable_tasks import Cancelled, ExecutionFailed, Status, emit, emit_many, task
from tests.admin.pages import url_of
from tests.support.events import Decided, Replied
from tests.support.notes import note, notes

pytestmark = pytest.mark.django_db

PAGE = 400_000


@pytest.fixture
def limit(settings):
    def set_to(pages):
        settings.DURABLE_TASKS = {"MAX_HISTORY_BYTES": int(pages * PAGE)}

    return set_to


@task
def hoarder(ctx, pages):
    size = sum(len(ctx.step("page", lambda: note("page") and "x" * PAGE)) for _ in range(pages))
    try:
        ctx.wait_for_event("go", Decided)
    except Cancelled:
        ctx.step("undo", note, "undo")
        raise
    return size // PAGE


@task
def page(ctx, letter):
    return letter * PAGE


@task
def mapper(ctx):
    return "".join(result[0] for result in ctx.map("pages", page, list("abcde")))


@task
def collector(ctx):
    mailbox = ctx.listen("replies", Replied)
    return [mailbox.wait().text[0] for _ in range(24)]


def assert_fails_naming_the_limit(handle):
    with pytest.raises(ExecutionFailed, match="MAX_HISTORY_BYTES"):
        handle.result()


def test_a_history_stops_growing_at_the_limit_and_goes_on_once_that_is_raised(durable, limit):
    limit(3.5)
    handle = hoarder.start(6)
    durable.drain()
    assert_fails_naming_the_limit(handle)
    assert len(notes()) == 4

    limit(10)
    handle.retry()
    durable.drain()
    emit(Decided())
    durable.drain()
    assert handle.result() == len(notes()) == 6


def test_a_history_stored_past_the_limit_opens_and_loses_no_event(durable, limit, admin_client):
    handle = hoarder.start(6)
    durable.drain()
    limit(3)
    emit(Decided())
    durable.drain()
    assert_fails_naming_the_limit(handle)
    assert "MAX_HISTORY_BYTES" in admin_client.get(url_of(handle)).text

    limit(10)
    handle.retry()
    durable.drain()
    assert handle.result() == len(notes()) == 6


@pytest.mark.parametrize(("pages", "undone"), [(3, False), (10, True)])
def test_a_large_history_can_be_cancelled_even_past_the_limit(durable, limit, pages, undone):
    handle = hoarder.start(6)
    durable.drain()
    limit(pages)
    handle.cancel()
    durable.drain()

    assert handle.status() == Status.CANCELLED
    assert ("undo" in notes()) is undone


def test_a_history_grows_by_bytes_and_not_by_characters(durable, limit):
    @task
    def linguist(ctx):
        for _ in range(4):
            ctx.step("page", lambda: "語" * (PAGE // 3))

    limit(2.5)
    handle = linguist.start()
    durable.drain()
    assert_fails_naming_the_limit(handle)


def test_a_history_that_comes_with_its_claim_can_be_cancelled_past_the_limit(durable, limit):
    @task
    def sleeper(ctx):
        ctx.step("page", lambda: "x" * PAGE)
        ctx.sleep("nap", "1d")

    handle = sleeper.start()
    durable.drain()
    limit(0.5)
    handle.cancel()
    durable.drain()
    assert handle.status() == Status.CANCELLED


def test_a_map_whose_results_pass_the_limit_fails_and_keeps_them(durable, limit):
    limit(3)
    handle = mapper.start()
    durable.drain()
    assert_fails_naming_the_limit(handle)

    limit(10)
    handle.retry()
    durable.advance("2m")
    assert handle.result() == "abcde"


def test_small_events_do_not_overtake_large_ones_that_are_postponed(durable):
    handles = collector.start_many([(), (), ()])
    durable.drain()
    letters = list("abcdefghijklmnopqrstuvwx")
    emit_many(Replied(text=letter * (1 if n % 3 else PAGE)) for n, letter in enumerate(letters))
    durable.drain()

    assert [handle.result() for handle in handles] == [letters] * 3
