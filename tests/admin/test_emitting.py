from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Literal
from uuid import UUID, uuid4

import pytest
from django.contrib.admin.models import LogEntry
from pydantic import BaseModel, Field, SecretStr

from durable_tasks import Event, task
from durable_tasks.models import EmittedEvent
from tests.admin.pages import EMIT_URL, link, section, url_of


class Voted(Event, name="admin.voted"):
    poll: int = Field(gt=0)
    yes: bool
    comment: str = "none"


class Signed(Event, name="admin.signed"):
    password: SecretStr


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
    return ctx.wait_for_any("race", **{"a/b & c": Voted.where(poll=poll)}).event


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
    assert not EmittedEvent.objects.exists()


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
