"""A process that has just notified keeps quiet, and workers make up for it by looking."""

import math
import time
from types import SimpleNamespace
from uuid import uuid4

import psycopg
import pytest
from django.db import connection

from durable_tasks import Event, emit
from durable_tasks.storage.postgres import notify
from durable_tasks.worker.service import Presence, Service
from tests.support.waiting import until


class Knocked(Event):
    pass


@pytest.fixture
def quiet_times_named(transactional_db, monkeypatch):
    """Emits at these milliseconds, and returns the quiet time that each notification named."""
    monkeypatch.setattr(notify, "_quiet_until", dict.fromkeys(notify.Topic, 0.0))
    monkeypatch.setattr(notify, "_last_withheld", dict.fromkeys(notify.Topic, -math.inf))

    def play(moments):
        with psycopg.connect(**connection.get_connection_params(), autocommit=True) as ear:
            ear.execute(f"LISTEN {notify.CHANNEL}")
            for moment in moments:
                clock = SimpleNamespace(monotonic=lambda moment=moment: moment / 1000)
                monkeypatch.setattr(notify, "time", clock)
                emit(Knocked())
            ear.execute(f"NOTIFY {notify.CHANNEL}, 'end'")
            payloads = []
            for notification in ear.notifies(timeout=60):
                if notification.payload == "end":
                    break
                payloads.append(notification.payload)
        # As another process hears them.
        monkeypatch.setattr(notify, "_salt", "other")
        return [notify.from_notification(payload)[1] for payload in payloads]

    return play


def test_spaced_emits_each_notify(quiet_times_named):
    assert quiet_times_named([0, 15, 30]) == [0.01, 0.01, 0.01]


def test_a_stream_notifies_ten_times_a_second_until_it_pauses(quiet_times_named):
    assert quiet_times_named([*range(0, 300, 3), 400]) == [0.01, 0.1, 0.1, 0.1, 0.01]


@pytest.mark.parametrize("payload", ["", "ready", "soon me 10", "ready me never"])
def test_a_notification_from_something_else_is_ignored(payload):
    assert notify.from_notification(payload) is None


def test_a_service_looks_until_the_longest_quiet_time_is_over(transactional_db):
    looks = []

    class Looker(Service):
        def tick(self):
            looks.append(time.monotonic())

    looker = Looker("looker", Presence(uuid4()))
    looker.start()
    try:
        until(lambda: looks)
        over_at = time.monotonic() + 0.5
        looker.poke(keep_looking=0.5)
        looker.poke(keep_looking=0.01)
        until(lambda: looks[-1] >= over_at)
    finally:
        looker.stop()
        looker.join()
