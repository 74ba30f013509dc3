from decimal import Decimal

import pytest
from django.http import QueryDict
from pydantic import Field, SecretStr, ValidationError, create_model

from durable_tasks.events.base import (
    Event,
    build_event,
    decode_event,
    encode_event,
    event_class,
    event_name,
)
from durable_tasks.exceptions import InvalidEvent, InvalidValue, SerializationError
from durable_tasks.values.classes import EVENT_CLASSES
from durable_tasks.values.codec import decode, encode, preview
from tests.events.samples import Customer, OrderPaid, delivered


class Decided(Event, name="tests.approval.decided"):
    approval_id: int = Field(alias="approvalId")
    pin: SecretStr = Field(default=SecretStr("0000"), max_length=4)


def test_the_name_is_the_dotted_path_unless_pinned_and_is_not_inherited():
    class Overruled(Decided):
        pass

    assert event_name(OrderPaid) == "tests.events.samples.OrderPaid"
    assert event_class("tests.approval.decided") is Decided
    assert event_name(Overruled).endswith("<locals>.Overruled")


def test_events_are_frozen_and_refuse_unknown_fields():
    with pytest.raises(ValidationError, match="frozen"):
        OrderPaid().id = 2
    with pytest.raises(ValidationError, match="Extra inputs"):
        OrderPaid(colour="red")


def test_two_classes_cannot_share_a_name():
    with pytest.raises(InvalidEvent, match=r"Impostor and .*Decided are both named"):

        class Impostor(Event, name="tests.approval.decided"):
            pass

    assert event_class("tests.approval.decided") is Decided


def test_a_redefined_class_takes_over_its_name():
    def load_module():
        class Reloaded(Event, name="tests.reloaded"):
            pass

        return Reloaded

    old, new = load_module(), load_module()
    assert event_class(event_name(old)) is new


@pytest.mark.parametrize(
    ("name", "reason"), [("durable_tasks.finished", "reserved"), ("", "empty"), (7, "must be text")]
)
def test_a_bad_name_is_refused(name, reason):
    with pytest.raises(InvalidValue, match=reason):

        class Named(Event, name=name):
            pass


def test_fields_may_take_the_names_that_the_package_uses():
    class Crowded(Event):
        name: str
        key: str
        since: int
        id: int
        cls: int

    data = {"name": "n", "key": "k", "since": 1, "id": 2, "cls": 3}
    assert delivered(Crowded.where(**data), Crowded(**data))
    assert decode_event(Crowded, encode_event(Crowded(**data))).model_dump() == data


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_field_cannot_hide_where():
    with pytest.raises(InvalidEvent, match="Rename it"):

        class Seen(Event):
            where: str


@pytest.mark.parametrize("name", ["tests.approval.decide", "Decided"])
def test_an_unknown_name_suggests_the_nearest(name):
    with pytest.raises(InvalidEvent, match=r"Did you mean '[\w.]*[dD]ecided'"):
        event_class(name)


@pytest.mark.parametrize("key", ["approval_id", "approvalId"])
def test_data_is_validated_through_the_class(key):
    assert build_event("tests.approval.decided", {key: "42"}) == Decided(approval_id=42)


@pytest.mark.parametrize(
    ("cls", "data", "message"),
    [
        (Decided, {"aproval_id": 1}, "no field 'aproval_id'. Did you mean 'approval_id'?"),
        (Decided, {}, "needs the field 'approvalId'"),
        (OrderPaid, {"id": "x"}, "OrderPaid.id cannot be 'x'"),
        (OrderPaid, {"customer": {"age": "x"}}, "OrderPaid.customer.age cannot be 'x'"),
        (OrderPaid, [1], "Pass a dict"),
    ],
)
def test_bad_data_is_refused_with_the_field(cls, data, message):
    with pytest.raises(InvalidEvent) as caught:
        build_event(event_name(cls), data)
    assert message in str(caught.value)


def test_a_refused_secret_is_not_repeated():
    with pytest.raises(InvalidEvent, match="pin") as caught:
        build_event("tests.approval.decided", {"approval_id": 1, "pin": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_a_payload_comes_back_equal_without_revalidation():
    event = OrderPaid(code="a", total=Decimal("1.50"), card="4242", customer=Customer(age=3))
    copy = decode_event(OrderPaid, encode_event(event))
    assert copy == event
    assert (copy.code, str(copy.total)) == ("#a", "1.50")


def test_a_payload_is_just_the_fields():
    payload = encode_event(Decided(approval_id=1))
    assert "ecided" not in payload
    assert preview(payload) == "{'approval_id': 1, 'pin': SecretStr('**********')}"


def test_a_payload_decodes_after_fields_come_and_go():
    later = create_model("Later", __base__=Event, approval_id=(int, ...), by=(str, "nobody"))
    assert decode_event(later, encode_event(Decided(approval_id=1))) == later(approval_id=1)


def test_an_unstorable_field_is_named():
    with pytest.raises(SerializationError, match=r"at OrderPaid\.meta\[0\]"):
        encode_event(OrderPaid(meta=[set()]))


def test_a_nested_event_survives_a_move_when_its_name_is_pinned():
    class Before(Event, name="tests.moving"):
        id: int

    stored = encode({"event": Before(id=1)})
    assert decode(stored) == {"event": Before(id=1)}
    del EVENT_CLASSES["tests.moving"]
    with pytest.raises(SerializationError, match="pin that name"):
        decode(stored)

    class After(Event, name="tests.moving"):
        id: int

    assert decode(stored) == {"event": After(id=1)}
    del EVENT_CLASSES["tests.moving"]


def test_a_form_s_data_is_refused_with_the_way_to_pass_it():
    form = QueryDict("meta=7")

    with pytest.raises(InvalidEvent, match=r"QueryDict.*cleaned_data"):
        build_event(event_name(OrderPaid), form)
    assert build_event(event_name(OrderPaid), form.dict()).meta == "7"
