"""What `emit` accepts. Delivery is tested with subscriptions."""

from typing import Any

import pytest

from durable_tasks import (
    Event,
    ExecutionFailed,
    SerializationError,
    UsageError,
    emit,
    emit_many,
    task,
)
from durable_tasks.models import EmittedEvent, Subscription


class Shipped(Event, name="parcel.shipped"):
    parcel_id: int
    extra: Any = None


@task
def track(ctx, **lookups):
    return ctx.wait_for_event("shipped", Shipped.where(**lookups))


def test_an_event_emitted_by_name_is_validated_through_its_class(durable):
    handle = track.start(parcel_id=42)
    durable.drain()
    emit("parcel.shipped", {"parcel_id": "42"})
    durable.drain()

    assert handle.result() == Shipped(parcel_id=42)


def test_an_event_emitted_by_name_shares_dedupe_keys_with_its_class(durable):
    first, second = track.start(parcel_id=1), track.start(parcel_id=2)
    durable.drain()
    emit(Shipped(parcel_id=1), "webhook-7")
    emit("parcel.shipped", {"parcel_id": 2}, dedupe_key="webhook-7")
    durable.drain()

    assert (first.status(), second.status()) == ("succeeded", "waiting")


def test_a_filter_given_as_text_matches_and_a_misspelt_one_fails_loudly(durable):
    as_text, misspelt = track.start(parcel_id="7"), track.start(parcle_id=7)
    durable.drain()
    emit(Shipped(parcel_id=7))
    durable.drain()

    assert as_text.result() == Shipped(parcel_id=7)
    with pytest.raises(ExecutionFailed, match=r"InvalidFilter.*Did you mean 'parcel_id'"):
        misspelt.result()
    assert not Subscription.objects.exists()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("parcel.shiped", {"parcel_id": 1}), UsageError, "Did you mean 'parcel.shipped'"),
        (("parcel.shipped", {"parcle_id": 1}), UsageError, "Did you mean 'parcel_id'"),
        (("parcel.shipped", {"parcel_id": "x"}), UsageError, "parcel_id cannot be 'x'"),
        (("parcel.shipped",), UsageError, "needs the field 'parcel_id'"),
        (("parcel.shipped", '{"parcel_id": 1}'), UsageError, "Pass a dict"),
        ((Shipped,), UsageError, "Pass an instance"),
        (({"parcel_id": 1},), UsageError, "not an event"),
        ((Shipped(parcel_id=1), 7), UsageError, "dedupe_key must be text"),
        ((Shipped(parcel_id=1), "a", "b"), UsageError, "too many arguments"),
        ((Shipped(parcel_id=1, extra={1}),), SerializationError, r"Shipped\.extra.*sorted"),
    ],
)
def test_a_bad_event_is_refused_at_the_call_and_stores_nothing(db, arguments, error, message):
    with pytest.raises(error, match=message):
        emit(*arguments)

    assert not EmittedEvent.objects.exists()


@pytest.mark.parametrize("events", [[Shipped(parcel_id=1), "parcel.shipped"], Shipped(parcel_id=1)])
def test_emit_many_stores_nothing_unless_all_are_events(db, events):
    with pytest.raises(UsageError):
        emit_many(events)

    assert not EmittedEvent.objects.exists()


def test_emit_many_needs_a_list(db):
    with pytest.raises(UsageError, match="list of events, not None"):
        emit_many(None)
