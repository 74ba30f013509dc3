from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.utils.translation import gettext_lazy
from pydantic import BaseModel, SecretStr
from typing_extensions import TypeAliasType, TypedDict

from durable_tasks.events.base import Event
from durable_tasks.events.filters import MAX_SHAPE_BYTES, as_filter
from durable_tasks.exceptions import InvalidFilter
from tests.events.samples import Address, Customer, Level, OrderPaid, Tier, delivered

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
NAIVE = datetime(2026, 1, 1, 12)


@pytest.mark.parametrize(
    ("lookups", "hit", "miss"),
    [
        ({"id": "7"}, {"id": 7}, {"id": 70}),
        ({"id__exact": 7}, {"id": 7}, {"id": -7}),
        ({"id": 10**700}, {"id": 10**700}, {"id": 10**700 + 1}),
        ({"id__in": (str(n) for n in (7, 8))}, {"id": 8}, {"id": 9}),
        ({"id__gt": 9, "id__lte": "10"}, {"id": 10}, {"id": 9}),
        ({"total": 1.5}, {"total": Decimal("1.50")}, {"total": Decimal("15")}),
        ({"total": "1E+999999"}, {"total": Decimal("10E+999998")}, {}),
        ({"weight": 0}, {}, {"weight": 0.1}),
        ({"weight__gte": 0}, {"weight": float("inf")}, {"weight": float("nan")}),
        ({"weight__ne": 0}, {"weight": float("nan")}, {"weight": -0.0}),
        ({"gift": "true"}, {"gift": True}, {}),
        ({"token": str(UUID(int=7))}, {"token": UUID(int=7)}, {}),
        ({"at": NOON.astimezone(ZoneInfo("Asia/Tokyo"))}, {"at": NOON}, {"at": NAIVE}),
        ({"at__lt": "2026-01-01T13:30+01:00"}, {"at": NOON}, {"at": "2026-01-01T12:45Z"}),
        ({"local": NAIVE}, {"local": NAIVE}, {}),
        ({"placed__lt": "2999-01-01T00:00Z"}, {"placed": "2001-01-01T00:00Z"}, {}),
        ({"day__gte": "2026-01-02"}, {"day": date(2026, 1, 2)}, {"day": date(2026, 1, 1)}),
        ({"took__gt": 60}, {"took": timedelta(days=1)}, {"took": timedelta(seconds=60)}),
        ({"note": None}, {}, {"note": "null"}),
        ({"note": gettext_lazy("gift")}, {"note": "gift"}, {}),
        ({"note__startswith": gettext_lazy("gi")}, {"note": "gift"}, {"note": "g"}),
        ({"note__ne": "a"}, {}, {"note": "a"}),
        ({"note__ne": None}, {"note": ""}, {}),
        ({"note__in": ["a", None]}, {}, {"note": "b"}),
        ({"note__isnull": True}, {}, {"note": ""}),
        ({"note__isnull": False}, {"note": ""}, {}),
        ({"note__startswith": ""}, {"note": "a"}, {}),
        ({"note__startswith": "%\0"}, {"note": "%\0a"}, {"note": "a\0"}),
        ({"note__lt": "a"}, {"note": "Z"}, {}),
        ({"customer__tier": "gold"}, {"customer": Customer(tier=Tier.GOLD)}, {}),
        ({"customer__tier__startswith": "g"}, {"customer": {"tier": "gold"}}, {"customer": {}}),
        ({"customer__tier": None}, {}, {"customer": {}}),
        ({"customer__isnull": False}, {"customer": {}}, {}),
        ({"customer__address__city": "Rome"}, {"customer": {"address": Address("Rome")}}, {}),
        ({"level": "2"}, {"level": Level.HIGH}, {}),
        ({"level__gt": Level.LOW}, {"level": Level.HIGH}, {}),
        ({"status__startswith": "pa"}, {"status": "paid"}, {}),
        ({"version": "2"}, {"version": 2}, {}),
        ({"quantity__gt": 0}, {"quantity": 1}, {}),
        ({"quantity": -1}, {}, {"quantity": 1}),
        ({"code": "#a"}, {"code": "a"}, {"code": "#a"}),
        ({"codes": ("1", 2)}, {"codes": [-1, 2]}, {"codes": [2, 1]}),
        ({"shop": "3"}, {"shop": 3}, {}),
        ({"counts__a__gte": "2"}, {"counts": {"a": 2}}, {"counts": {"b": 2}}),
        ({"counts": {"a": 1, "b": 2}}, {"counts": {"b": 2, "a": 1}}, {"counts": {"a": 1}}),
        ({"source__port": "80"}, {"source": {"port": 80}}, {}),
        ({"meta__a__b": 1}, {"meta": {"a": {"b": 1.0, 2: 3}}}, {"meta": {"a": {"b": True}}}),
        ({"meta__in__exact": 1}, {"meta": {"in": 1}}, {"meta": 1}),
        ({"meta__$uuid": "a"}, {"meta": {"$uuid": "a"}}, {"meta": UUID(int=1)}),
        ({"meta__gt": 1}, {"meta": Decimal(2)}, {"meta": "2"}),
        ({"meta": "\ud83d\ude00"}, {"meta": "\ud83d\ude00"}, {"meta": "😀"}),
        ({"from___in": ["a", "b"]}, {"from_": "a"}, {}),
        ({"card__isnull": False}, {"card": "4242"}, {}),
    ],
    ids=lambda fields: ",".join(fields),
)
def test_a_lookup_compares_by_the_type_of_its_field(lookups, hit, miss):
    event_filter = OrderPaid.where(**lookups)
    assert delivered(event_filter, OrderPaid(**hit))
    assert not delivered(event_filter, OrderPaid(**miss))


@pytest.mark.parametrize(
    ("lookups", "message"),
    [
        ({"totl": 1}, "OrderPaid has no field 'totl'. Did you mean 'total'?"),
        ({"customer__teir": 1}, "Did you mean 'tier'?"),
        ({"source__prot": 1}, "Did you mean 'port'?"),
        ({"id__gtee": 1}, "OrderPaid.id has no lookup 'gtee'. Did you mean 'gte'?"),
        ({"id__": 1}, "has no lookup ''"),
        ({"id__gt__lt": 1}, "Nothing can follow"),
        ({"meta__a__icontains": "x"}, "has no lookup 'icontains'"),
        ({"counts__a__gtee": 1}, "Did you mean 'gte'?"),
        ({"id": "seven"}, "OrderPaid.id cannot be 'seven'"),
        ({"id": 1.5}, "cannot be 1.5"),
        ({"id__ne": "seven"}, "cannot be 'seven'"),
        ({"id": None}, "never None"),
        ({"id__isnull": True}, "never None"),
        ({"note__isnull": "no"}, "True or False"),
        ({"status": "piad"}, "'new' or 'paid'"),
        ({"customer__tier": "tin"}, "'gold' or 'iron'"),
        ({"quantity": 0}, "declared with gt=0"),
        ({"weight": float("nan")}, "NaN"),
        ({"id__in": []}, "empty __in"),
        ({"note__in": "abc"}, "takes a list"),
        ({"id__in": 7}, "takes a list"),
        ({"id__in": [1, "x"]}, "cannot be 'x'"),
        ({"id__in": count()}, "at most 10,000"),
        ({"note__gt": None}, "no order"),
        ({"gift__gt": False}, "no order"),
        ({"id__startswith": "1"}, "field that holds text"),
        ({"at__gt": NAIVE}, "naive"),
        ({"at": date(2026, 1, 1)}, "naive"),
        ({"customer": Customer()}, "as in customer__tier="),
        ({"meta": [Customer()]}, "whole objects"),
        ({"meta": {1}}, "use sorted()"),
        ({"id": 1, "id__ne": 1}, "No OrderPaid can have id = 1 and id != 1"),
        ({"id__in": [1, 2], "id__gt": 2}, "No OrderPaid can have"),
        ({"id__gte": 2, "id__lt": 2}, "No OrderPaid can have"),
        ({"note": None, "note__startswith": "a"}, "No OrderPaid can have"),
        ({"customer": None, "customer__age": 3}, "No OrderPaid can have"),
    ],
    ids=lambda given: ",".join(given) if isinstance(given, dict) else "",
)
def test_a_filter_that_could_never_match_is_refused_at_the_call(lookups, message):
    with pytest.raises(InvalidFilter) as caught:
        OrderPaid.where(**lookups)
    assert message in str(caught.value)


@pytest.mark.parametrize("lookups", [{"card": "hunter2"}, {"meta": [SecretStr("hunter2")]}])
def test_secrets_never_get_into_a_filter_or_its_error(lookups):
    with pytest.raises(InvalidFilter, match="secret") as caught:
        OrderPaid.where(**lookups)
    assert "hunter2" not in str(caught.value)


def test_naive_datetimes_are_compared_where_the_project_uses_them(settings):
    settings.USE_TZ = False
    assert delivered(OrderPaid.where(at=NAIVE), OrderPaid(at=NAIVE))


def test_in_takes_ten_thousand_values():
    assert delivered(OrderPaid.where(id__in=range(10_000)), OrderPaid(id=9_999))


def test_a_filter_is_bound_by_the_size_limit():
    with pytest.raises(InvalidFilter, match="MAX_VALUE_BYTES"):
        OrderPaid.where(note="a" * 5 * 2**20)


def test_a_bare_class_is_a_filter_for_all_its_events():
    assert as_filter(OrderPaid) == as_filter(OrderPaid.where()) == OrderPaid.where()
    assert as_filter(OrderPaid).shape == ""
    assert delivered(as_filter(OrderPaid), OrderPaid())


@pytest.mark.parametrize("value", [OrderPaid(), Event, Customer, int, "name", None, []], ids=type)
def test_nothing_else_is_a_filter(value):
    assert as_filter(value) is None


def test_the_base_class_cannot_be_filtered():
    with pytest.raises(InvalidFilter, match="subclass"):
        Event.where()


def test_since_returns_a_copy_that_looks_back():
    plain = OrderPaid.where(id=1)
    assert plain.since("1h").look_back == timedelta(hours=1)
    assert plain.since(NOON).look_back == NOON
    assert plain.look_back is None
    with pytest.raises(InvalidFilter, match="naive"):
        plain.since(NAIVE)


def test_the_stored_form_never_changes_and_holds_no_class():
    stored = OrderPaid.where(id="7", total__gt=1, customer__tier=Tier.GOLD)
    assert stored == OrderPaid.where(customer__tier="gold", total__gt=1, id=7)
    assert stored.conditions == (
        '[[["customer","tier"],"exact","gold"],[["id"],"exact",7],[["total"],"gt",{"$decimal":"1"}]]'
    )
    assert stored.shape == '[["customer","tier"],["id"]]'
    assert stored.index_key == -8497672744041903607


def test_filters_that_share_one_equality_and_differ_in_another_have_different_keys():
    keys = {OrderPaid.where(status="paid", id=n).index_key for n in range(1000)}
    assert len(keys) == 1000
    assert all(-(2**63) <= key < 2**63 for key in keys)


def test_a_shape_stays_short_and_the_fields_left_out_still_count():
    meta = {f"{n}{'k' * 200}": n for n in range(9)}
    wide = OrderPaid.where(**{f"meta__{key}": value for key, value in meta.items()})
    assert 0 < len(wide.shape) <= MAX_SHAPE_BYTES
    assert delivered(wide, OrderPaid(meta=meta))
    assert not delivered(wide, OrderPaid(meta={**meta, max(meta): -1}))


T = TypeVar("T")
Maybe = TypeAliasType("Maybe", T | None, type_params=(T,))


class Box(BaseModel, Generic[T]):
    item: T


@dataclass
class Change(Generic[T]):
    new: T
    old: T | None = None
    box: Box[T] | None = None


class Envelope(TypedDict, Generic[T]):
    body: T


class Repriced(Event):
    price: Change[Decimal]
    wrapped: Envelope[Change[int]]
    shop: Maybe[int]


@pytest.mark.parametrize(
    "field", ["price__new", "price__old", "price__box__item", "wrapped__body__new", "shop"]
)
def test_a_value_is_converted_to_the_parameter_of_a_generic_type(field):
    price = {"new": "7.0", "old": 7, "box": {"item": Decimal(7)}}
    event = Repriced(price=price, wrapped={"body": {"new": 7}}, shop=7)

    assert delivered(Repriced.where(**{field: "7"}), event)
    with pytest.raises(InvalidFilter, match="cannot be 'seven'"):
        Repriced.where(**{field: "seven"})
