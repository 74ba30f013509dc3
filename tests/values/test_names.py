import enum

import pytest
from django.utils.safestring import mark_safe

from durable_tasks.exceptions import InvalidValue
from durable_tasks.values.names import check_name, suggest

Queue = enum.Enum("Queue", {"MAIL": "mail"}, type=str)


@pytest.mark.parametrize("value", ["mail", Queue.MAIL, mark_safe("mail")])
def test_a_name_is_returned_as_an_exact_str(value):
    name = check_name(value, "queue")
    assert (type(name), name) == (str, "mail")


@pytest.mark.parametrize(
    ("value", "reason"),
    [(7, "must be text"), ("", "empty"), ("a\0", "NUL"), ("a\ud800", "surrogate")],
    ids=ascii,
)
def test_a_bad_name_is_refused_with_a_storable_message(value, reason):
    with pytest.raises(InvalidValue, match=f"^queue .*{reason}") as caught:
        check_name(value, "queue")
    assert str(caught.value).isprintable()


def test_the_length_limit_counts_bytes():
    assert check_name("éé", "queue", max_bytes=4) == "éé"
    with pytest.raises(InvalidValue, match="5 bytes long, and the limit is 4"):
        check_name("ééa", "queue", max_bytes=4)


def test_only_a_near_name_is_suggested():
    assert suggest("lease", ["LEASE", "LISTEN"]) == " Did you mean 'LEASE'?"
    assert suggest("colour", ["LEASE", "LISTEN"]) == ""
