"""Rows that come from another server. `make test-upgrade` moves whole databases."""

import pytest
from django.db import connection

from durable_tasks import Status, emit, task
from tests.support.engine.by_hand import dispatch_all, notice_a_move, run_ready
from tests.support.events import Replied

pytestmark = pytest.mark.django_db(transaction=True)

AHEAD = 10**9


def sql(statements):
    with connection.cursor() as cursor:
        cursor.execute(statements)


def move_to_a_younger_server():
    """Every row is written anew, with ids that this server's counters are far from."""
    sql(f"""
        UPDATE durable_tasks_emittedevent SET xid = xid + {AHEAD};
        UPDATE durable_tasks_subscription SET xid = xid + {AHEAD},
            snapshot = format('%s:%1$s:', split_part(snapshot, ':', 2)::bigint + {AHEAD}),
            mark = mark + 1000;
        UPDATE durable_tasks_numbering SET xid = xid
    """)


@task
def listener(ctx, since=None):
    since = ctx.created_at if since == "start" else since
    return ctx.wait_for_event("reply", Replied.where().since(since) if since else Replied).text


def test_a_wait_from_before_the_move_gets_an_event_from_after_it(durable):
    handle = listener.start()
    durable.drain()
    move_to_a_younger_server()
    emit(Replied(text="new"))
    durable.drain()

    assert handle.result() == "new"


def test_a_look_back_gets_no_older_event_from_the_pass_that_it_shares(durable):
    emit(Replied(text="old"))
    durable.drain()
    move_to_a_younger_server()
    far, near = listener.start_many([("1h",), ("start",)])
    run_ready()
    durable.drain()

    assert (far.result(), near.status()) == ("old", Status.WAITING)


def test_an_event_that_was_pending_at_the_move_reaches_only_earlier_waits(durable):
    earlier = listener.start()
    durable.drain()
    emit(Replied(text="old"))
    move_to_a_younger_server()
    later = listener.start()
    notice_a_move()
    run_ready()
    dispatch_all()
    durable.drain()

    assert (earlier.result(), later.status()) == ("old", Status.WAITING)
