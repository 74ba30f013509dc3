import dataclasses
import json
import sys
from collections import OrderedDict
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr, TypeAdapter

from durable_tasks.values.codec import decode, decode_arguments, encode, encode_arguments, preview
from tests.values import samples
from tests.values.properties import seeded
from tests.values.samples import Access, Account, Box, Colour, Line, Page, Point, Size

PARIS = ZoneInfo("Europe/Paris")


def anatomy(value):
    """Everything that can be told about a value, including what `==` overlooks."""
    if isinstance(value, dict):
        parts = [(anatomy(key), anatomy(item)) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        parts = [anatomy(item) for item in value]
    elif isinstance(value, BaseModel):
        state = [value.__dict__, value.model_extra, value.__pydantic_private__]
        parts = anatomy(state), value.model_fields_set
    elif dataclasses.is_dataclass(value):
        parts = [anatomy(getattr(value, f.name, "unset")) for f in dataclasses.fields(value)]
    elif hasattr(value, "get_secret_value"):
        parts = anatomy(value.get_secret_value())
    else:
        parts = hex(value) if type(value) is int else repr(value)
    return type(value), parts


def round_trip(value):
    text = encode(value)
    assert b"\0" not in text.encode()
    json.loads(text, parse_constant=pytest.fail)
    return decode(text)


texts = st.text(st.characters() | st.sampled_from('$"\\\0\ud83d\ude00'), max_size=6)
zones = st.sampled_from(
    [None, UTC, PARIS, ZoneInfo("UTC"), timezone(timedelta(seconds=-3601)), timezone.min]
)
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    texts,
    st.sampled_from(["$", "$tuple", "$dict", "$model", *Colour, Size.SMALL, Access(3)]),
    st.binary(max_size=6),
    st.uuids(),
    st.dates(),
    st.timedeltas(),
)
leaves = (
    keys | st.floats() | st.decimals() | st.datetimes(timezones=zones) | st.times(timezones=zones)
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(keys, inner, max_size=3),
        st.dictionaries(texts, inner, max_size=3),
        st.builds(Line, inner),
        st.builds(Point, inner),
        st.builds(Box, content=inner),
    ),
    max_leaves=10,
)


@seeded
@given(values)
def test_any_supported_value_comes_back_equal_of_the_same_type_and_in_order(value):
    assert anatomy(round_trip(value)) == anatomy(value)
    assert preview(encode(value)) != "<unreadable>"


@seeded
@given(st.lists(leaves, max_size=3).map(tuple), st.dictionaries(texts, leaves, max_size=3))
def test_arguments_come_back_as_given(args, kwargs):
    assert anatomy(decode_arguments(encode_arguments(args, kwargs))) == anatomy((args, kwargs))


@pytest.mark.parametrize(
    "value",
    [
        *(None, False, 0, "", -0.0, 1.0, float("nan"), "\0", "\ud83d\ude00", "😀"),
        *(Decimal("1.50"), Decimal("-0"), Decimal("sNaN"), {1: "a"}, {"b": 1, "a": 2}),
        *({"$tuple": [1]}, {"$dict": [[1, 2]]}, {"$": 1, "a": 2}, {"$uuid": 1, "$int": 2}),
        OrderedDict(b=1, a=2),
        {(1, 2): 3, Point(1): 4},
        datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1),
        datetime(2026, 3, 29, 2, 30, tzinfo=PARIS),  # A time that the clocks skipped.
        datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=-5), "EST")),
        datetime(2026, 1, 1, tzinfo=timezone(timedelta(0), "GMT")),
        TypeAdapter(datetime).validate_python("2026-01-01T10:00:00+02:00"),
        *(Colour.ODD, Size.SMALL, Access(0), Access.READ | Access.WRITE, Access(9)),
        *(SecretStr("a"), SecretBytes(b"a"), Secret(Decimal("1.0"))),
        *(samples.Outer.Inner(1), samples.Crate[int](1), samples.Checked(), Point(1, y=2)),
        *(samples.Numbers([1]), samples.Tagged(1), RootModel[dict[str, int]]({"a": 1})),
        *(Page[int](items=[1]), Page[Box](items=[Box()]), Page(items=["a"])),
        Page[tuple[UUID, ...] | None](items=[None]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_awkward_values_come_back_unchanged(value):
    assert anatomy(round_trip(value)) == anatomy(value)


def test_ints_beyond_the_limit_on_decimal_text_are_kept():
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(640)
    try:
        numbers = [2**2000 - 1, 2**2000, 10**700, -(10**9000)]
        assert round_trip(numbers) == numbers
    finally:
        sys.set_int_max_str_digits(before)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"b": [1, 2.5, None], "a": "é", "$ref": True}, '{"b":[1,2.5,null],"a":"é","$ref":true}'),
        ((1,), '{"$tuple":[1]}'),
        ({"$ref": 1}, '{"$dict":[["$ref",1]]}'),
        (OrderedDict(a=1), '{"$ordereddict":[["a",1]]}'),
        (b"hi", '{"$bytes":"aGk="}'),
        ("\ud800", '{"$str":"7aCA"}'),
        (float("-inf"), '{"$float":"-inf"}'),
        (Decimal("1.50"), '{"$decimal":"1.50"}'),
        (UUID(int=1), '{"$uuid":"00000000-0000-0000-0000-000000000001"}'),
        (date(2026, 1, 2), '{"$date":"2026-01-02"}'),
        (time(9), '{"$time":"09:00:00"}'),
        (timedelta(1, 2, 3), '{"$timedelta":[1,2,3]}'),
        (
            datetime(2026, 1, 2, tzinfo=PARIS),
            '{"$datetime":["2026-01-02T00:00:00+01:00",{"zone":"Europe/Paris"}]}',
        ),
        (SecretStr("a"), '{"$secret":["SecretStr","a"]}'),
        (Size.SMALL, '{"$enum":["tests.values.samples:Size","SMALL","s"]}'),
        (Line(1), '{"$dataclass":["tests.values.samples:Line",{"price":1}]}'),
        (
            Box(),
            '{"$model":["tests.values.samples:Box",{"content":null,"$":{"unset":["content"]}}]}',
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_stored_format_never_changes(value, text):
    assert encode(value) == text
    assert anatomy(decode(text)) == anatomy(value)


@pytest.mark.parametrize("value", [gettext_lazy("pay"), mark_safe("pay")])
def test_lazy_translations_and_safe_strings_become_plain_text(value):
    assert anatomy(round_trip(value)) == anatomy("pay")


def test_post_init_does_not_run_again_and_what_it_set_is_kept():
    original = samples.Doubling(1)
    assert original.unstorable == {2}
    assert vars(round_trip(original)) == {"amount": 2, "label": "#2", "undeclared": 3}


def test_a_descriptor_does_not_convert_its_field_again():
    assert round_trip(samples.Price(2)).cents == 200


def test_a_model_keeps_aliased_secret_excluded_extra_and_private_values_without_revalidation():
    account = Account(userName="ann", password="hunter2", note="n", plan=(1, 2))
    account._visits = 7
    copy = round_trip(account)
    assert copy == account
    assert anatomy(copy) == anatomy(account)
    assert copy.user_name == "@ann"


def test_the_instant_is_kept_when_a_zone_has_changed_its_rules():
    stored = '{"$datetime":["2026-01-02T12:00:00+03:00",{"zone":"Europe/Paris"}]}'
    assert anatomy(decode(stored)) == anatomy(datetime(2026, 1, 2, 10, tzinfo=PARIS))
