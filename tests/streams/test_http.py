"""Server-sent events over real HTTP, under a WSGI and an ASGI server."""

import math
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from django.core.signals import request_finished
from django.db.backends.signals import connection_created
from pydantic import SecretStr

from durable_tasks import current_step, task
from durable_tasks.models import Execution, StreamBatch
from tests.side.live import AT_ONCE, soon
from tests.streams.helpers import write
from tests.streams.servers import Browser, asgi_server, wsgi_server
from tests.support.engine.by_hand import dispatch_all, run_ready, wake_sleepers
from tests.support.sql import query

TEXTS = ["a\nb\r\n\r", "\n\ndata: x\n\n", "event: end", "</script>", "é\u2028\0", "\ud800", '"$x']


@dataclass
class Line:
    price: Decimal
    day: date


@pytest.fixture(params=[wsgi_server, asgi_server], ids=["wsgi", "asgi"])
def get(request, transactional_db, settings, shrink):
    settings.ROOT_URLCONF = "tests.streams.servers"
    settings.ALLOWED_HOSTS = ["127.0.0.1"]
    settings.MIDDLEWARE = ["django.middleware.gzip.GZipMiddleware", *settings.MIDDLEWARE]
    shrink("keep-alive", 0.05)
    browsers, finished = [], []

    def get(handle, view="plain", last=None, name="default"):
        headers = {"Accept-Encoding": "gzip"} | ({} if last is None else {"Last-Event-ID": last})
        browsers.append(Browser(port, f"/{view}/{handle.id}?name={name}", headers))
        return browsers[-1]

    def note_finished(**_):
        finished.append(1)

    request_finished.connect(note_finished)
    with request.param() as port:
        yield get
        for browser in browsers:
            browser.close()
        # So every test also shows that the server lets go of a reader that has gone.
        soon(lambda: len(finished) >= len(browsers))
    request_finished.disconnect(note_finished)


@pytest.fixture
def opened():
    """Each connection that another thread opens from now on, with that thread's name."""
    found = []

    def note_opened(connection, **_):
        if threading.current_thread() is not threading.main_thread():
            found.append((threading.current_thread().name, connection.connection))

    connection_created.connect(note_opened)
    yield found
    connection_created.disconnect(note_opened)


@task
def saying(ctx, *values):
    ctx.step("say", write, *values)


@task
def napping(ctx):
    ctx.step("before", write, "before")
    ctx.sleep("nap", "1h")
    ctx.step("after", write, "after")


def started(task, *args):
    handle = task.start(*args)
    run_ready()
    return handle


def wake_up():
    wake_sleepers("1h")
    dispatch_all()
    run_ready()


def values(events):
    return [sent.data["value"] if sent.event == "chunk" else sent.data for sent in events]


def test_a_page_shows_a_retried_answer_once_and_resumes_after_any_event(get, live):
    gate = live.gate()

    def answer():
        if current_step().attempt == 1:
            write("Hel", "p")
            gate()
            raise ValueError
        write("Hel", "lo")

    handle = task(name="chat", retry=AT_ONCE)(lambda ctx: ctx.step("model", answer)).start()
    browser = get(handle)
    live.start()
    events = [next(browser), next(browser)]
    gate.open()
    events += browser

    ids = [sent.id for sent in events]
    assert [(sent.event, sent.data) for sent in events] == [
        ("chunk", {"cursor": ids[0], "key": "model", "value": "Hel"}),
        ("chunk", {"cursor": ids[1], "key": "model", "value": "p"}),
        ("retracted", {"cursor": ids[2], "cursors": ids[:2]}),
        ("chunk", {"cursor": ids[3], "key": "model", "value": "Hel"}),
        ("chunk", {"cursor": ids[4], "key": "model", "value": "lo"}),
        ("end", {"status": "succeeded"}),
    ]
    assert ids[:5] == [entry.cursor for entry in handle.stream()]
    for index, id_ in enumerate(ids[:5], 1):
        assert list(get(handle, "async", last=id_)) == events[index:]


def test_any_text_arrives_as_that_text_and_other_values_as_json(get):
    others = [Line(Decimal("2.50"), date(2030, 1, 2)), (1, None), {"$x": 1}, math.nan, b"hi"]
    as_json = [{"price": "2.50", "day": "2030-01-02"}, [1, None], {"$x": 1}, None, "aGk="]
    handle = started(saying, *TEXTS, *others, SecretStr("key"))

    assert values(get(handle))[:-1] == [*TEXTS, *as_json, "**********"]

    StreamBatch.objects.update(chunks=1, entries='{"$dataclass":["gone.Line",{}]}')
    assert values(get(handle)) == [None, {"status": "succeeded"}]


def test_an_id_that_is_garbage_or_another_s_is_a_bad_request(get):
    handle, other = started(saying, 1), started(saying, 1)
    own, foreign = next(get(handle)).id, next(get(other)).id

    for last in ("garbage", "<b>\xe9", "1", own + "9" * 5000, foreign):
        response = get(handle, last=last).response
        assert response.status == 400
        assert b"Last-Event-ID is not" in response.read()
    assert get(handle, last=own, name="other").response.status == 400
    assert values(get(handle, last="")) == [1, {"status": "succeeded"}]


def test_a_quiet_stream_tells_proxies_what_they_need_and_ends_when_pruned(get):
    browser = get(started(napping))
    headers = browser.response.headers
    assert headers.get_content_type() == "text/event-stream"
    assert {"no-cache", "no-transform"} <= set(headers["Cache-Control"].split(", "))
    assert (headers["X-Accel-Buffering"], headers["Content-Encoding"]) == ("no", "identity")

    assert next(browser).data["value"] == "before"
    assert [browser.line() for _ in range(4)] == [": keep-alive", ""] * 2

    Execution.objects.all().delete()
    assert [(sent.event, sent.data) for sent in browser] == [("end", {"status": None})]


def test_readers_share_one_connection(get, opened):
    handles = [started(napping) for _ in range(3)]
    browsers = [get(handles[n % 3], ("plain", "async")[n % 2]) for n in range(12)]
    for browser in browsers:
        assert next(browser).data["value"] == "before"

    assert len(opened) >= len(browsers)
    assert sum(not raw.closed for _, raw in opened) <= 1

    wake_up()
    for browser in browsers:
        assert values(browser) == ["after", {"status": "succeeded"}]


def test_readers_outlast_the_loss_of_their_connection_and_free_it_when_gone(get, opened, shrink):
    def pollers():
        return [raw for name, raw in opened if name == "durable-streams"]

    shrink("idle time of the stream poller", 0)
    soon(lambda: "durable-streams" not in [thread.name for thread in threading.enumerate()])
    shrink("idle time of the stream poller", 60)
    handle = started(napping)
    browser = get(handle)
    next(browser)
    if pollers()[0].info.port == int(query("SHOW port")[0][0]):
        query("SELECT pg_terminate_backend(%s)", pollers()[0].info.backend_pid)
        soon(lambda: len(pollers()) == 2)

    wake_up()
    assert values(browser) == ["after", {"status": "succeeded"}]
    shrink("idle time of the stream poller", 0)
    soon(lambda: all(raw.closed for _, raw in opened))


def test_nothing_is_read_ahead_of_a_slow_reader(get):
    handle = started(task(name="large")(lambda ctx: ctx.step("say", write, *["x" * 10**6] * 14)))
    slow = get(handle)
    next(slow)
    # By the time that another has read it all, the slow one could have been served as much.
    assert len(list(get(handle))) == 15

    StreamBatch.objects.filter(position=14).update(entries='"read late"')
    assert values(slow)[-2] == "read late"
