from dataclasses import dataclass
from decimal import Decimal
from uuid import uuid4

import pytest
from pydantic import SecretStr

from durable_tasks import Event, PermanentError, Retry, StepFailed, current_step, emit, task
from durable_tasks.models import Execution, Step
from tests.admin.pages import LIST_URL, url_of

MARKUP = "<script>alert(1)</script>"


class Said(Event):
    text: str


class LoggedIn(Event):
    password: SecretStr


@dataclass
class Line:
    price: Decimal


def same(value):
    return value


def fail(message):
    raise ValueError(message)


@task
def echo(ctx, value, **options):
    return ctx.step("echo", same, value)


def test_arguments_and_result_read_as_python(durable, read):
    handle = echo.using(queue="mail", priority=3, tags={"order": 7}).start(
        Line(Decimal("1.50")), urgent=True
    )
    durable.drain()

    overview = read(handle, "overview")

    assert "Status succeeded Arguments Line(price=Decimal('1.50')) urgent=True" in overview
    assert "Result Line(price=Decimal('1.50')) Queue mail, priority 3 Tags order=7" in overview


def test_result_of_none_is_shown_and_a_missing_one_is_not(durable, read):
    handle = echo.start(None)
    assert "Result" not in read(handle, "overview")

    durable.drain()

    assert "Result None" in read(handle, "overview")


def test_keyword_that_looks_like_a_tag_is_shown_as_given(read):
    assert "Arguments 1 $tuple=[2]" in read(echo.start(1, **{"$tuple": [2]}), "overview")


def test_value_is_shown_after_its_class_is_gone(read):
    handle = echo.start(Line(Decimal(2)))
    arguments = Execution.objects.get().arguments
    Execution.objects.update(arguments=arguments.replace(f"{__name__}:Line", "removed:Gone"))

    assert "Gone(price=Decimal('2'))" in read(handle, "overview")


def test_pending_execution_says_what_it_waits_for(read):
    assert "pending and ready for a worker since" in read(echo.start(1), "overview")
    assert "pending until 2" in read(echo.using(delay="1h").start(1), "overview")


def test_cancellation_shows_its_reason(read):
    handle = echo.start(1)
    handle.cancel("entered twice")

    assert "Status cancelled Cancellation Delivered: entered twice" in read(handle, "overview")


def test_steps_are_in_order_and_a_repeated_key_is_numbered(durable, read):
    @task
    def body(ctx):
        for key in ("zebra", "ant", "zebra"):
            ctx.step(key, str.upper, key)
        ctx.report(done=3)
        ctx.sleep("rest", "1h")

    handle = body.start()
    durable.drain()

    history = read(handle, "history")
    expected = [
        "zebra succeeded 'ZEBRA'",
        "ant succeeded 'ANT'",
        "zebra (use 2) succeeded 'ZEBRA'",
        "sleep rest waiting Until",
    ]
    places = [history.index(text) for text in expected]
    assert places == sorted(places)
    assert "Progress done=3" in read(handle, "overview")


def test_only_the_step_whose_arguments_changed_is_flagged(durable, read):
    changing = iter(range(9))

    @task
    def body(ctx):
        ctx.step("steady", same, 1)
        ctx.step("drifting", same, next(changing))

    handle = body.start()
    durable.drain()
    assert "Arguments changed" not in read(handle, "history")

    # The kit fails on such a replay, where a worker sets this flag.
    Step.objects.filter(key="drifting").update(arguments_changed=True)

    history = read(handle, "history")
    assert history.count("Arguments changed") == 1
    assert "drifting succeeded 0 Arguments changed" in history


def test_failed_attempts_are_listed_while_retrying_and_afterwards(durable, read):
    def flaky():
        fail(f"down {current_step().attempt}")

    @task(retry=Retry(attempts=2, delay="1m", jitter=0))
    def body(ctx):
        ctx.step("charge", flaky)

    handle = body.start()
    durable.drain()
    assert "charge retrying Next attempt at" in read(handle, "history")

    durable.advance("1m")

    assert "charge failed 2 attempts ValueError: down 2" in read(handle, "history")
    assert "Error StepFailed: step 'charge' failed with ValueError" in read(handle, "overview")
    attempts = read(handle, "attempts")
    assert attempts.index("charge 2 ValueError: down 2") < attempts.index("charge 1 ValueError")
    assert "in flaky" in attempts


def test_failure_of_the_body_is_told_from_a_steps(durable, read):
    @task
    def body(ctx):
        raise PermanentError("no such order")

    handle = body.start()
    durable.drain()

    assert "the body 1 PermanentError: no such order" in read(handle, "attempts")


def test_parent_and_children_link_to_each_other(durable, read, admin_client):
    @task
    def parent(ctx):
        return ctx.invoke("one", echo, 5), ctx.map("many", echo, [6, 7])

    handle = parent.start()
    durable.drain()

    first, *_ = children = Execution.objects.filter(parent=handle.id).order_by("id")
    page = admin_client.get(url_of(handle)).text
    assert [url_of(child) in page for child in children] == [True] * 3
    assert url_of(handle) in admin_client.get(url_of(first)).text
    history = read(handle, "history")
    assert f"the end of {first.id} → succeeded with 5" in history
    assert "the end of all the map's children → 2 succeeded" in history


def test_child_outlives_its_parent(read):
    child, gone = echo.start(1), uuid4()
    Execution.objects.update(parent_id=gone)

    assert f"Parent {gone} (deleted)" in read(child, "overview")


def test_everything_from_the_database_is_escaped(durable, admin_client):
    @task(name=f"task {MARKUP}", retry=Retry(attempts=1))
    def body(ctx, value, **named):
        ctx.report(**{MARKUP: MARKUP})
        ctx.step(MARKUP, same, MARKUP)
        with pytest.raises(StepFailed):
            ctx.step("fail", fail, MARKUP)
        ctx.listen(f"box {MARKUP}", Said.where(text=MARKUP))
        ctx.wait_for_any("race", **{MARKUP: Said.where(text=MARKUP)})
        ctx.wait_for_any(f"open {MARKUP}", said=Said)

    options = {"queue": MARKUP, "tags": {MARKUP: MARKUP}, "dedupe_key": MARKUP}
    handle = body.using(**options).start(MARKUP, **{MARKUP: 1})
    durable.drain()
    emit(Said(text=MARKUP))
    durable.drain()
    pages = [admin_client.get(url_of(handle)).text]
    handle.cancel(MARKUP, force=True)
    pages += [admin_client.get(url).text for url in (url_of(handle), LIST_URL)]

    assert "Won by &lt;script&gt;" in pages[0]
    for page in pages:
        assert "&lt;script&gt;alert(1)" in page
        assert MARKUP not in page


def test_secrets_are_masked(durable, admin_client):
    @task
    def body(ctx, token):
        ctx.wait_for_any("race", login=LoggedIn)
        return ctx.invoke("child", echo, ctx.step("pass on", same, token))

    handle = body.start(SecretStr("hunter2"))
    durable.drain()
    emit(LoggedIn(password=SecretStr("hunter2")))
    durable.drain()

    page = admin_client.get(url_of(handle)).text

    assert handle.status() == "succeeded"
    assert "LoggedIn(password=SecretStr(&#x27;**********&#x27;))" in page
    assert "hunter2" not in page


def test_long_value_is_cut(durable, admin_client):
    handle = echo.start("x" * 1_000_000)
    durable.drain()

    page = admin_client.get(url_of(handle)).text

    assert "xxx…" in page
    assert len(page) < 50_000


@pytest.mark.parametrize("garbage", ["{", "[]", "7", '{"branches": [{}]}'])
def test_row_that_cannot_be_read_does_not_take_the_page_down(durable, read, garbage):
    @task
    def body(ctx):
        ctx.step("fine", same, "kept")
        ctx.wait_for_any("race", said=ctx.subscribe("said", Said))

    handle = body.start()
    durable.drain()
    Step.objects.exclude(key="fine").update(detail=garbage)
    Execution.objects.update(arguments=garbage, error=garbage)

    history = read(handle, "history")

    assert "fine succeeded 'kept'" in history
    assert "race waiting <unreadable>" in history
    assert "Arguments <unreadable> Error <unreadable>" in read(handle, "overview")


@pytest.mark.parametrize("id_", [str(uuid4()), "nonsense"], ids=["unknown", "malformed"])
def test_unknown_id_goes_back_with_a_message(admin_client, id_):
    response = admin_client.get(f"{LIST_URL}{id_}/change/", follow=True)

    assert "Perhaps it was deleted?" in response.text
