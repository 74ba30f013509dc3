from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal
from uuid import UUID, uuid4

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import call_command
from pydantic import BaseModel, Field, SecretStr

from durable_tasks import Event, task
from durable_tasks.models import EmittedEvent
from tests.admin.pages import EMIT_URL, link, messages, section, url_of
from tests.support.engine.by_hand import pass_time


class Voted(Event, name="admin.voted"):
    poll: int = Field(gt=0)
    yes: bool
    comment: str = "none"


class Signed(Event, name="admin.signed"):
    password: SecretStr


class Noted(Event, name="admin.noted"):
    id: UUID = Field(default_factory=uuid4)
    data: Any = None
    amounts: list[Decimal] = Field(default_factory=list)


class Size(Enum):
    SMALL = 1
    LARGE = 2


class Customer(BaseModel):
    tier: str


class Ordered(Event):
    id: UUID
    total: Decimal
    at: datetime
    within: timedelta
    size: Size
    channel: Literal["web", "shop"]
    customer: Customer
    lines: list[int]
    weight: float
    gift: bool
    confirm: str
    coupon: str | None = "WELCOME"


@task
def voting(ctx, poll):
    return ctx.wait_for_any("race", timeout="1h", **{"a/b & c": Voted.where(poll=poll)}).event


@pytest.fixture
def form_of(durable, admin_client):
    def open_form(handle):
        durable.drain()
        return admin_client.get(link(admin_client.get(url_of(handle)), "Emit this event"))

    return open_form


@pytest.fixture
def submit(admin_client):
    """Sends a page's form as a browser would, with some fields changed."""

    def post(page, confirmed=False, dedupe_key="", **changed):
        data = {field.name: field.value() for field in page.context["form"]}
        data |= {f"field-{name}": value for name, value in changed.items()}
        data = {name: value for name, value in data.items() if value is not None}
        data |= {"dedupe_key": dedupe_key}
        if confirmed:
            data["confirm"] = page.context["review"]["seal"]
        return admin_client.post(page.wsgi_request.get_full_path(), data)

    return post


def test_event_from_a_branch_is_reviewed_emitted_and_logged(durable, form_of, submit):
    handle, other = voting.start(7), voting.start(8)

    review = submit(form_of(handle), yes="false")

    assert "1 open subscription would receive it." in section(review, "review")
    assert str(handle.id) in section(review, "review")
    assert not EmittedEvent.objects.exists()

    done = submit(review, confirmed=True)
    durable.drain()

    assert done.url == url_of(handle)
    assert (handle.result(), other.status()) == (Voted(poll=7, yes=False), "waiting")
    entry = LogEntry.objects.get()
    assert entry.get_edited_object() == EmittedEvent.objects.get()
    assert entry.change_message == "Emitted admin.voted(poll=7, yes=False, comment='none')."


def test_edit_after_the_review_is_reviewed_again(form_of, submit):
    review = submit(form_of(voting.start(7)), yes="true")

    again = section(submit(review, confirmed=True, poll="8"), "review")

    assert "would miss the branch a/b & c: wanted poll = 7, got poll = 8. No open sub" in again
    assert "Nothing was sent, because a field was changed after the review." in again
    assert not EmittedEvent.objects.exists()


def test_edit_after_the_review_that_is_invalid_says_that_nothing_was_sent(form_of, submit):
    review = submit(form_of(voting.start(7)), yes="true")

    assert "Nothing was sent" in section(submit(review, confirmed=True, poll="x"), "fields")


@pytest.mark.parametrize("settled", [True, False], ids=["settled", "no worker has seen it"])
def test_race_decided_after_the_review_holds_the_event_back(durable, form_of, submit, settled):
    review = submit(form_of(voting.start(7)), yes="true")
    if settled:
        durable.advance("2h")
    else:
        pass_time("2h")

    again = submit(review, confirmed=True)

    assert "Nothing was sent, because the branch stopped waiting" in section(again, "review")
    assert not EmittedEvent.objects.exists()

    assert "too late for the branch a/b & c" in section(again, "review")
    submit(again, confirmed=True)

    assert EmittedEvent.objects.count() == 1


def test_wait_pruned_after_the_review_holds_the_event_back(durable, form_of, submit, admin_client):
    review = submit(form_of(voting.start(7)), yes="true")
    durable.advance("3h")
    call_command("durable", "prune", "--older-than", "1h")

    done = admin_client.get(submit(review, confirmed=True).url)

    assert messages(done)[0].startswith("Nothing was sent")
    assert not EmittedEvent.objects.exists()


@pytest.mark.parametrize(
    ("before", "after", "words", "sent"),
    [
        (1, 0, "Nothing was sent, because no subscription would receive it any more.", False),
        (0, 1, "Nothing was sent, because a subscription would now receive it.", False),
        (2, 1, "it had 1 open subscription. The review showed 2 open subscriptions.", True),
    ],
)
def test_change_in_who_would_receive_it_is_said(
    durable, admin_client, submit, before, after, words, sent
):
    handles = voting.start_many([(7,)] * before)
    durable.drain()
    review = submit(admin_client.get(EMIT_URL, {"name": "admin.voted"}), poll=7, yes="true")
    for handle in handles:
        handle.cancel()
    voting.start_many([(7,)] * after)
    durable.drain()

    done = submit(review, confirmed=True)

    assert words in (admin_client.get(done.url) if sent else done).text
    assert EmittedEvent.objects.exists() is sent


def test_event_whose_default_is_made_afresh_can_be_confirmed(admin_client, submit):
    review = submit(admin_client.get(EMIT_URL, {"name": "admin.noted"}), data='{"a":1}')

    submit(review, confirmed=True)

    assert EmittedEvent.objects.count() == 1


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("text", "error"),
    [
        *((nested(depth), "nested over 100 levels deep") for depth in (100, 500, 3_000, 500_000)),
        ("9" * 5_000, "Enter valid JSON"),
        ("[1e99999999999999999999]", "exponent is too large"),
        ('{"a": 1, "a": 2}', "the key 'a' twice"),
        ("{'a': 1}", "line 1 column 2"),
    ],
    ids=lambda value: f"{value[:8]} ({len(value)})",
)
def test_json_that_cannot_be_sent_is_explained_beside_its_field(admin_client, submit, text, error):
    page = submit(admin_client.get(EMIT_URL, {"name": "admin.noted"}), data=text)

    assert error in page.context["form"].errors["field-data"][0]
    assert page.context["form"]["field-data"].value() == text


@pytest.mark.parametrize(
    ("field", "text", "stored"),
    [("data", nested(99), nested(99)), ("amounts", "[12345678901234567.89]", "1234567.89")],
    ids=["deep", "exact"],
)
def test_json_is_sent_as_it_was_typed(admin_client, submit, field, text, stored):
    review = submit(admin_client.get(EMIT_URL, {"name": "admin.noted"}), **{field: text})

    submit(review, confirmed=True)

    assert stored in EmittedEvent.objects.get().payload


def test_every_kind_of_condition_fills_its_field(durable, form_of, submit):
    wanted = Ordered(
        id=uuid4(),
        total=Decimal("1.50"),
        at=datetime(2026, 1, 31, tzinfo=UTC),
        within=timedelta(days=2, seconds=0.5),
        size=Size.LARGE,
        channel="shop",
        customer=Customer(tier="gold"),
        lines=[],
        weight=0.0,
        gift=False,
        confirm=" x",
        coupon=None,
    )

    @task
    def body(ctx):
        exact = {name: getattr(wanted, name) for name in ("id", "within", "size", "lines", "gift")}
        filter_ = Ordered.where(
            total__gte="1.50",
            at__lte=wanted.at,
            channel__in=["shop"],
            customer__tier="gold",
            weight=0,
            confirm__startswith=" x",
            coupon__isnull=True,
            **exact,
        )
        return ctx.wait_for_event("order", filter_)

    handle = body.start()

    submit(submit(form_of(handle)), confirmed=True)
    durable.drain()

    assert handle.result() == wanted


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"poll": "x", "yes": "true"}, "Enter a whole number"),
        ({"poll": "-1", "yes": "true"}, "Voted.poll cannot be -1"),
        ({"poll": "1"}, "This field is required"),
        ({"poll": "1", "yes": "true", "dedupe_key": "k" * 5000}, "dedupe_key"),
    ],
)
def test_bad_input_is_explained(admin_client, submit, fields, error):
    page = submit(admin_client.get(EMIT_URL, {"name": "admin.voted"}), **fields)

    assert error in section(page, "fields")
    assert page.context["review"] is None


def test_review_tells_of_a_used_dedupe_key(durable, admin_client, submit):
    review = submit(
        admin_client.get(EMIT_URL, {"name": "admin.voted"}), poll=1, yes="true", dedupe_key="k"
    )
    submit(review, confirmed=True, dedupe_key="k")
    durable.drain()

    assert "has the same dedupe key" in section(submit(review, dedupe_key="k"), "review")


def test_secret_is_typed_blind_and_stays_out_of_the_review_and_the_log(admin_client, submit):
    review = submit(admin_client.get(EMIT_URL, {"name": "admin.signed"}), password="hunter2")
    submit(review, confirmed=True)

    assert 'type="password" name="field-password"' in review.text
    assert "hunter2" in EmittedEvent.objects.get().payload
    assert "hunter2" not in section(review, "review") + LogEntry.objects.get().change_message


@pytest.mark.parametrize(
    "query", [{}, {"name": "gone"}, {"record": "1", "branch": "x"}, {"record": "9" * 30}]
)
def test_without_a_known_event_there_is_a_choice(admin_client, query):
    page = admin_client.get(EMIT_URL, query)

    assert link(page, "admin.voted") == "?name=admin.voted"
    assert ("knows no event named “gone”" in page.text) is ("name" in query)
