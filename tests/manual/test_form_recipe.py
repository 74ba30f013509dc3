"""The manual's way from a form to an event, with what a browser really posts."""

import pytest
from django.middleware.csrf import get_token
from django.views.decorators.csrf import csrf_protect

from durable_tasks import Event, emit, task
from durable_tasks.exceptions import InvalidEvent
from tests.support.manual import samples
from tests.support.processes import ROOT


class Decided(Event, name="recipe.decided"):
    approval_id: int
    approved: bool
    comment: str | None = None


@task
def awaiting(ctx):
    return ctx.wait_for_event("decision", Decided)


@pytest.fixture
def posted(rf):
    def post(**fields):
        page = rf.get("/")
        request = rf.post("/", {"csrfmiddlewaretoken": get_token(page), **fields})
        request.COOKIES["csrftoken"] = page.META["CSRF_COOKIE"]
        return request

    return post


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"comment": ""}, {"approved": False}),
        ({"approved": "on", "comment": "Fine"}, {"approved": True, "comment": "Fine"}),
    ],
)
def test_recipe_takes_a_csrf_token_blank_fields_and_unticked_boxes(
    durable, posted, fields, expected
):
    (recipe,) = [text for text in samples(ROOT / "docs" / "events.md") if "request.POST" in text]
    exec(recipe, names := {"emit": emit, "ApprovalDecided": Decided})
    handle = awaiting.start()
    durable.drain()

    response = csrf_protect(names["decide"])(posted(**fields), 42)
    durable.drain()

    assert response.status_code == 302
    assert handle.result() == Decided(approval_id=42, **expected)


def test_raw_post_data_is_refused_with_the_recipe(posted):
    data = posted(approval_id="42", approved="on").POST

    for given in (data, data.dict()):
        with pytest.raises(InvalidEvent, match=r"Django form.*cleaned_data"):
            emit("recipe.decided", given)
