"""One rule says which tags a search finds, wherever it is asked."""

from enum import Enum, IntEnum
from uuid import UUID

import pytest

from durable_tasks import task
from durable_tasks.exceptions import InvalidValue
from durable_tasks.models import Execution
from tests.admin.pages import LIST_URL, listed_on
from tests.support.cli import listed

pytestmark = pytest.mark.django_db

CUSTOMER = UUID("0badcafe-0000-4000-8000-000000000001")


class Tier(str, Enum):  # noqa: UP042
    GOLD = "gold"


class Level(IntEnum):
    FIRST = 1


@task
def idle(ctx):
    pass


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        (1, "1"),
        ("1", 1),
        (-1, "-1"),
        ("", ""),
        (CUSTOMER, CUSTOMER),
        (CUSTOMER, str(CUSTOMER)),
        (CUSTOMER, str(CUSTOMER).upper()),
        (str(CUSTOMER), CUSTOMER),
    ],
)
def test_tagged_finds_what_the_command_line_and_the_admin_find(admin_client, stored, asked):
    wanted = idle.using(tags={"customer": stored}).start()
    idle.using(tags={"customer": 2, "other": stored}).start()

    page = admin_client.get(LIST_URL, {"q": f"customer={asked}"})

    assert Execution.objects.tagged(customer=asked).get().id == wanted.id
    assert listed("--tag", f"customer={asked}") == [str(wanted.id)]
    assert listed_on(page) == [wanted.id]


def test_a_uuid_and_an_enum_s_member_are_stored_as_plain_values():
    tags = {"customer": CUSTOMER, "tier": Tier.GOLD, "level": Level.FIRST}
    idle.using(tags=tags).start()

    stored = Execution.objects.tagged(**tags).get().tags

    assert stored == {"customer": str(CUSTOMER), "tier": "gold", "level": 1}


@pytest.mark.parametrize("text", ["\0", "\ud800", "9" * 5000])
def test_text_that_no_tag_can_hold_finds_nothing(text):
    idle.using(tags={"customer": 9}).start()

    assert not Execution.objects.tagged(customer=text).exists()


@pytest.mark.parametrize("value", [True, None, 1.5])
def test_what_cannot_be_a_tag_is_refused_by_both(value):
    with pytest.raises(InvalidValue, match="not text, an int or a UUID"):
        idle.using(tags={"customer": value})
    with pytest.raises(InvalidValue, match="not text, an int or a UUID"):
        Execution.objects.tagged(customer=value)
