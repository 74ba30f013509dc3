import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Literal

import pytest
from django.contrib.auth.models import User
from django.utils.functional import SimpleLazyObject, lazy

from durable_tasks.exceptions import SerializationError
from durable_tasks.values.codec import decode, encode, encode_arguments
from tests.values.samples import Account, Bag, Box, Line, Page, Pair


class Text(str):
    pass


class Zone(tzinfo):
    def utcoffset(self, moment):
        return timedelta(0)


def refusal(value, **options):
    with pytest.raises(SerializationError) as caught:
        encode(value, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (User, "pass its pk"),
        (User.objects.all, "pass its pk"),
        (lambda: SimpleLazyObject(lambda: pytest.fail("was loaded")), "pass its pk"),
        (set, "use sorted()"),
        (frozenset, "use sorted()"),
        (lambda: Pair(1), "use tuple()"),
        (lambda: defaultdict(int), "Use dict()"),
        (bytearray, "Use bytes()"),
        (lambda: iter([]), "Use list()"),
        (Text, "plain str"),
        (lazy(list, list), "Convert it"),
        (object, "a dataclass or a pydantic model"),
        (lambda: Line, "a dataclass or a pydantic model"),
        (lambda: datetime(2026, 1, 1, tzinfo=Zone()), "astimezone()"),
        (Bag, "plain dataclass"),
        (Account.model_construct, "lacks its field 'user_name'"),
        (lambda: Page[Literal["a"]](items=[]), "class Named("),
    ],
)
def test_what_would_not_come_back_the_same_is_refused_with_the_fix(make, fix):
    assert fix in refusal(make())


def test_a_local_class_is_refused_when_stored():
    @dataclass
    class Local:
        pass

    assert "top level of a module" in refusal(Local())


def test_a_refusal_names_the_path():
    assert 'at result["lines"][2].price.' in refusal({"lines": [1, 2, Line(set())]})
    assert "at input[7][0].content." in refusal({7: (Box(content=set()),)}, root="input")
    assert "at result.keys()[1]." in refusal({1: 1, frozenset(): 2})
    account = Account(userName="ann")
    account._visits = [set()]
    assert "at result._visits[0]." in refusal(account)


@pytest.mark.parametrize(
    ("args", "kwargs", "path"),
    [((1, set()), {}, "args[1]"), ((), {"x": [set()]}, 'kwargs["x"][0]')],
)
def test_a_refused_argument_is_named(args, kwargs, path):
    with pytest.raises(SerializationError, match=re.escape(f"at {path}.")):
        encode_arguments(args, kwargs)


def test_a_cycle_is_named_where_it_closes():
    order = {"lines": []}
    order["lines"].append(Line(order))
    assert 'contains itself at result["lines"][0].price.' in refusal(order)


def test_one_object_in_two_places_is_not_a_cycle():
    shared = [1]
    assert encode([shared, shared]) == "[[1],[1]]"


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {1: v}, lambda v: Box(content=v)])
def test_nesting_stops_at_one_hundred_levels(wrap):
    value = 1
    for _ in range(100):
        value = wrap(value)
    assert decode(encode(value)) == value
    assert "over 100 levels deep" in refusal(wrap(value))


def test_the_size_limit_counts_stored_bytes(settings):
    settings.DURABLE_TASKS = {"MAX_VALUE_BYTES": 100}
    assert len(encode("é" * 49).encode()) == 100
    assert "102 bytes is over the limit of 100" in refusal("é" * 50)
    with pytest.raises(SerializationError, match="MAX_VALUE_BYTES"):
        encode_arguments(("a" * 50,), {"b": "b" * 50})


def test_an_error_in_the_users_own_code_becomes_a_serialization_error():
    assert "ZeroDivisionError" in refusal(lazy(lambda: 1 / 0, str)())
