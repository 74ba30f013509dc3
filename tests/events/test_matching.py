import json
import operator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durable_tasks.events.predicates import describe, index_key, matches, read_payload
from durable_tasks.exceptions import InvalidFilter
from tests.events.samples import Customer, OrderPaid, Tier, delivered
from tests.values.properties import seeded

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
# Few values, spelt in several ways, so that equal ones meet often.
FIELDS = {
    "id": [-10, 0, 1, 10, 2**70],
    "total": [*map(Decimal, ("0", "-0.0", "1.5", "1.50", "15", "1E+1", "10"))],
    "weight": [0.0, -0.0, 0.1, 1e22, float("inf")],
    "note": [None, "", "a", "ab", "B", "null"],
    "at": [None, NOON, NOON.astimezone(ZoneInfo("Asia/Tokyo")), NOON + timedelta(microseconds=1)],
    "customer__age": [None, 1, 2],
    "customer__tier": [*Tier],
}
ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def oracle(event, keyword, operand):
    *path, lookup = keyword.split("__")
    value = event
    for name in path:
        value = getattr(value, name, None)
    match lookup:
        case "exact":
            return value == operand
        case "ne":
            return value != operand
        case "in":
            return value in operand
        case "isnull":
            return (value is None) == operand
        case "startswith":
            return value is not None and value.startswith(operand)
    return value is not None and ORDERINGS[lookup](value, operand)


@st.composite
def conditions(draw):
    field = draw(st.sampled_from(list(FIELDS)))
    choices = st.sampled_from(FIELDS[field])
    present = st.sampled_from([value for value in FIELDS[field] if value is not None])
    operands = {"exact": choices, "ne": choices, "in": st.lists(choices, min_size=1, max_size=3)}
    operands |= {"isnull": st.booleans(), **dict.fromkeys(ORDERINGS, present)}
    if field in ("note", "customer__tier"):
        operands["startswith"] = present
    lookup = draw(st.sampled_from(list(operands)))
    return f"{field}__{lookup}", draw(operands[lookup])


pick = {field: st.sampled_from(values) for field, values in FIELDS.items()}
events = st.builds(
    OrderPaid,
    customer=st.none()
    | st.builds(Customer, age=pick["customer__age"], tier=pick["customer__tier"]),
    **{field: values for field, values in pick.items() if "__" not in field},
)


@settings(seeded, max_examples=500)
@given(
    st.lists(conditions(), min_size=1, max_size=3).map(dict),
    st.lists(events, min_size=4, max_size=4),
)
def test_filters_agree_with_plain_python_and_the_index_misses_no_match(lookups, candidates):
    expected = [all(oracle(event, *item) for item in lookups.items()) for event in candidates]
    try:
        event_filter = OrderPaid.where(**lookups)
    except InvalidFilter:
        assert not any(expected)
    else:
        assert [delivered(event_filter, event) for event in candidates] == expected


numbers = st.integers() | st.floats(allow_nan=False) | st.decimals(allow_nan=False)


@seeded
@given(numbers, numbers)
def test_numbers_of_any_type_match_exactly_when_they_are_equal(one, other):
    assert delivered(OrderPaid.where(meta=one), OrderPaid(meta=Decimal(one)))
    assert delivered(OrderPaid.where(meta=one), OrderPaid(meta=other)) == (one == other)


TAGS = "$ $enum $model $dict $tuple $decimal $datetime $time $int $str $timedelta $new a".split()  # noqa: SIM905
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "x", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(TAGS), inner, min_size=1, max_size=1)
    ),
    max_leaves=6,
)


@seeded
@given(junk)
def test_no_stored_value_stops_dispatch_or_matches_by_accident(node):
    facts = read_payload(json.dumps({"meta": node}))
    for lookups in ({"meta": "wanted"}, {"meta__a": "wanted"}, {"meta__startswith": "wanted"}):
        wanted = OrderPaid.where(**lookups)
        assert not matches(wanted.conditions, facts)
        assert (index_key(wanted.name, wanted.shape, facts) == wanted.index_key) == (
            not wanted.shape
        )


@pytest.mark.parametrize("payload", ["", "[]", "{", "[" * 100_000, "1" * 5000], ids=len)
def test_an_unreadable_payload_reaches_only_filters_without_conditions(payload):
    facts = read_payload(payload)
    assert matches(OrderPaid.where().conditions, facts)
    assert not matches(OrderPaid.where(note=None).conditions, facts)


@pytest.mark.parametrize("text", ["", "7", '[[["id"],"future",1]]'])
def test_unreadable_conditions_match_nothing(text):
    assert not matches(text, read_payload('{"id":1}'))
    assert describe("shop.Paid", text) == "Paid where <unreadable>"


def test_a_field_that_the_payload_lacks_counts_as_null():
    assert matches(OrderPaid.where(note=None).conditions, read_payload("{}"))
    assert not matches(OrderPaid.where(id=1).conditions, read_payload("{}"))


@pytest.mark.parametrize(
    ("lookups", "words"),
    [
        ({}, ""),
        ({"id": "42"}, " where id = 42"),
        (
            {"note__isnull": False, "total__lt": 2},
            " where note is not None and total < Decimal('2')",
        ),
        ({"customer__tier__startswith": "g"}, " where customer.tier starts with 'g'"),
        ({"id__in": range(12)}, " where id in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9] or 2 more"),
    ],
)
def test_a_filter_is_described_in_words(lookups, words):
    event_filter = OrderPaid.where(**lookups)
    assert describe(event_filter.name, event_filter.conditions) == f"OrderPaid{words}"


def test_a_pinned_name_is_described_whole():
    assert describe("approval.decided", "[]") == "approval.decided"
