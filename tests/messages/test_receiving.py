"""Which wait gets a message, and when."""

import asyncio

import pytest
from django.db import transaction

from durable_tasks import Status, WaitTimeout, Winner, emit, task
from durable_tasks.models import Execution, Message, Subscription
from tests.messages.talk import Said, say, unread
from tests.support.engine.by_hand import deliver_messages, pass_time, run_ready
from tests.support.events import Decided, Nudged
from tests.support.sql import value

ROWS_READ = """
SELECT pg_stat_get_xact_tuples_fetched(oid) + pg_stat_get_xact_tuples_returned(oid)
    + (SELECT sum(pg_stat_get_xact_tuples_fetched(indexrelid)) FROM pg_index WHERE indrelid = oid)
FROM pg_class WHERE relname = 'durable_tasks_message'
"""


@task
def reader(ctx, count):
    return [ctx.wait_for_event("next", Said).text for _ in range(count)]


@task
async def async_reader(ctx, count):
    return [(await ctx.wait_for_event("next", Said)).text for _ in range(count)]


@pytest.mark.parametrize("body", [reader, async_reader])
def test_messages_are_kept_and_returned_once_in_the_order_of_sending(settle, body):
    with transaction.atomic():
        handle = body.start(4)
        say(handle, "a", "b")
    settle()
    assert handle.status() == Status.WAITING
    say(handle, "c", "d", "e")
    settle()

    assert handle.result() == ["a", "b", "c", "d"]
    assert unread(handle) == 1


@task(on=Said)
def triggered(ctx, event):
    return event.text


@task
def bystander(ctx):
    return ctx.wait_for_event("next", Said.where().since("1h")).text


def test_no_other_execution_trigger_or_look_back_sees_a_message(settle):
    handle, before = reader.start(1), bystander.start()
    settle()
    say(handle, "private")
    after = bystander.start()
    settle()

    assert handle.result() == ["private"]
    assert before.status() == after.status() == Status.WAITING
    assert not Execution.objects.filter(task_name=triggered.name).exists()


@task
def picky(ctx):
    return [ctx.wait_for_event("next", Said.where(topic=topic)).text for topic in "bab"]


def test_a_message_that_a_filter_passes_over_is_there_for_a_later_one(settle):
    handle = picky.start()
    say(handle, "a1", topic="a")
    settle()
    assert handle.status() == Status.WAITING
    say(handle, "b1", "b2", topic="b")
    settle()

    assert handle.result() == ["b1", "a1", "b2"]


def test_a_filter_finds_its_message_behind_many_others(settle, shrink):
    shrink("message page", 5)
    handle = picky.start()
    say(handle, *["noise"] * 30, topic="c")
    say(handle, "a1", topic="a")
    say(handle, "b1", "b2", topic="b")
    settle()

    assert handle.result() == ["b1", "a1", "b2"]
    assert unread(handle) == 30


@task
def through_handles(ctx):
    first, mailbox = ctx.subscribe("first", Said), ctx.listen("mailbox", Said)
    return [each.wait().text for each in (first, first, mailbox, mailbox)]


def test_a_subscription_keeps_its_message_and_a_mailbox_goes_on_to_the_next(settle):
    handle = through_handles.start()
    settle()
    say(handle, "a", "b", "c")
    settle()

    assert handle.result() == ["a", "a", "b", "c"]


@task
def late_mailbox(ctx, count):
    mailbox = ctx.listen("mailbox", Said)
    ctx.wait_for_event("go", Nudged)
    return [mailbox.wait().text for _ in range(count)]


def test_a_mailbox_gives_messages_and_events_in_the_order_of_sending(settle):
    handle = late_mailbox.start(4)
    settle()
    say(handle, "a")
    emit(Said(text="b"))
    say(handle, "c")
    emit(Said(text="d"))
    emit(Nudged())
    settle()

    assert handle.result() == ["a", "b", "c", "d"]


@task
def race(ctx):
    winner = ctx.wait_for_any("race", said=Said, decided=Decided, timeout="1h")
    return winner.key, ctx.wait_for_any("again", said=Said, timeout=0).key


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("message event", ("said", "timeout")),
        ("event message", ("decided", "said")),
        ("message deadline", ("said", "timeout")),
        ("deadline message", ("timeout", "said")),
    ],
)
def test_a_message_ranks_by_when_it_was_sent_however_late_the_worker_is(durable, order, expected):
    handle = race.start()
    durable.drain()
    acts = {
        "message": lambda: say(handle, "a"),
        "event": lambda: emit(Decided()),
        "deadline": lambda: pass_time("2h"),
    }
    for name in order.split():
        acts[name]()
    durable.drain()

    assert handle.result() == expected


@pytest.mark.django_db
def test_a_message_does_not_overtake_an_event_that_is_not_dispatched_yet(durable):
    handle = race.start()
    durable.drain()
    emit(Decided())
    say(handle, "a")
    deliver_messages()
    assert run_ready() == 1
    durable.drain()

    assert handle.result() == ("decided", "said")


@task
def pair(ctx):
    try:
        got = ctx.wait_for_all("both", one=Said, two=Said, timeout="1h")
    except WaitTimeout as timeout:
        got = timeout.received
    left = ctx.wait_for_any("rest", said=Said, timeout=0)
    return {name: said.text for name, said in got.items()}, left.key


def test_a_message_satisfies_one_branch(settle):
    handle = pair.start()
    say(handle, "a")
    settle()
    assert handle.status() == Status.WAITING
    say(handle, "b")
    settle()

    assert handle.result() == ({"one": "a", "two": "b"}, "timeout")


@pytest.mark.django_db
def test_a_message_in_what_a_timeout_received_has_been_returned(durable):
    handle = pair.start()
    say(handle, "a")
    durable.advance("2h")

    assert handle.result() == ({"one": "a"}, "timeout")


@task
def loser(ctx, continued=False):
    if continued:
        return ctx.wait_for_event("next", Said, timeout=0).text
    said, decided = ctx.subscribe("said", Said), ctx.subscribe("decided", Decided)
    ctx.wait_for_event("go", Nudged)
    assert ctx.wait_for_any("race", said=said, decided=decided).key == "decided"
    return ctx.continue_as_new(True)


def test_a_message_that_a_losing_branch_held_is_there_after_continue_as_new(settle):
    handle = loser.start()
    settle()
    emit(Decided())
    say(handle, "kept")
    emit(Nudged())
    settle()

    assert handle.result() == "kept"


@task
def sleeper(ctx):
    ctx.sleep("nap", "1h")
    return ctx.wait_for_event("next", Said).text


@pytest.mark.django_db
def test_a_message_does_not_cut_a_sleep_short(durable):
    handle = sleeper.start()
    durable.drain()
    say(handle, "a")
    durable.drain()
    assert unread(handle) == 1
    durable.advance("1h")

    assert handle.result() == "a"


@task
async def two_at_once(ctx):
    waits = [ctx.wait_for_event(key, Said) for key in ("one", "two")]
    return sorted(said.text for said in await asyncio.gather(*waits))


@pytest.mark.parametrize("early", [0, 1, 2])
def test_two_open_waits_do_not_get_the_same_message(settle, early):
    handle = two_at_once.start()
    say(handle, *"ab"[:early])
    settle()
    say(handle, *"ab"[early:])
    settle()

    assert handle.result() == ["a", "b"]


@task
async def dropping(ctx):
    kinds = [("decided", Decided), ("said", Said)]
    waits = [asyncio.ensure_future(ctx.wait_for_event(n, cls)) for n, cls in kinds]
    done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for each in pending:
        each.cancel()
    heard = [each.result().text for each in done if isinstance(each.result(), Said)]
    if isinstance(rest := await ctx.wait_for_any("rest", said=Said, timeout=0), Winner):
        heard.append(rest.event.text)
    return heard


def test_a_wait_that_the_body_drops_loses_no_message(settle):
    handle = dropping.start()
    settle()
    with transaction.atomic():
        emit(Decided())
        say(handle, "a")
    settle()

    assert handle.result() == ["a"]
    assert not Subscription.objects.exists()


def test_a_message_reaches_a_body_whose_step_is_running(live):
    gate = live.gate()

    @task
    def stoppable(ctx):
        winner = ctx.wait_for_any("race", done=ctx.spawn("work", gate), stop=Said)
        gate.open()
        return winner.key

    live.start()
    handle = stoppable.start()
    gate.until_reached()
    say(handle, "stop")

    assert handle.result(20) == "stop"


@task
def measure(ctx):
    return [len(ctx.wait_for_any("next", said=Said).event.text) for _ in range(3)]


def test_large_messages_keep_their_place(settle):
    handle = measure.start()
    say(handle, "a" * 300_000, "b", "c" * 200_000)
    settle()

    assert handle.result() == [300_000, 1, 200_000]


@task
def impatient(ctx):
    return ctx.wait_for_all("both", one=Said, two=Said, timeout="1h")


@pytest.mark.django_db
def test_a_retry_of_a_wait_that_timed_out_gets_its_message_again(durable):
    handle = impatient.start()
    say(handle, "a")
    durable.advance("2h")
    assert handle.status() == Status.FAILED
    say(handle, "b")
    handle.retry()
    durable.drain()

    assert handle.result() == {"one": Said(text="a"), "two": Said(text="b")}


@pytest.mark.django_db
def test_a_wait_reads_no_more_rows_with_thousands_unread_than_with_one(durable):
    def rows_read_by_one_wait(backlog):
        handle = reader.start(1)
        say(handle, "a")
        copies = [Message.objects.get(execution_id=handle.id)] * backlog
        fields = ("execution_id", "name", "payload", "sent_at", "xid")
        Message.objects.bulk_create(Message(**{f: getattr(x, f) for f in fields}) for x in copies)
        deliver_messages()
        before = value(ROWS_READ)
        durable.drain()
        assert handle.result() == ["a"]
        return value(ROWS_READ) - before

    assert rows_read_by_one_wait(3_000) < rows_read_by_one_wait(0) + 50


@pytest.mark.django_db
def test_an_open_wait_keeps_its_filter_across_a_deploy_as_it_does_for_events(durable):
    deployed = {"topic": "old"}

    @task
    def approval(ctx):
        return ctx.wait_for_event("next", Said.where(**deployed)).topic

    handle = approval.start()
    durable.drain()
    deployed["topic"] = "new"
    say(handle, "", topic="new"), say(handle, "", topic="old")
    durable.drain()

    assert handle.result() == "old"


@task
async def account(ctx):
    heard = []

    async def listen_for(topic):
        for _ in range(2):
            heard.append((await ctx.wait_for_event(topic, Said.where(topic=topic))).text)

    await asyncio.gather(listen_for("withdraw"), listen_for("deposit"))
    return heard


def test_two_loops_of_an_async_body_get_their_messages_in_order(settle):
    handle = account.start()
    say(handle, "1", "2", topic="deposit")
    say(handle, "3", "4", topic="withdraw")
    settle()

    assert handle.result() == ["1", "2", "3", "4"]
