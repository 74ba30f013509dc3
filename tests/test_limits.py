"""Each limit holds what people really bring, and says so clearly where it is passed."""

import random

import pytest

from durable_tasks import (
    Event,
    ExecutionFailed,
    InvalidFilter,
    SerializationError,
    Status,
    UsageError,
    emit,
    emit_many,
    task,
)
from durable_tasks.models import EmittedEvent, Execution, Step
from tests.support.engine.sizes import size


class Tick(Event):
    number: int
    text: str = ""


@task
def echo(ctx, value):
    return ctx.step("echo", lambda: value)


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = {"in": value}
    return value


@pytest.mark.parametrize("value", ["x" * 4_000_000, nested(90)], ids=["size", "nesting"])
def test_a_value_just_under_the_limits_comes_back(durable, value):
    handle = echo.start(value)
    durable.drain()

    assert handle.result() == value


@pytest.mark.parametrize(
    ("value", "words"),
    [("x" * 5_000_000, "MAX_VALUE_BYTES"), (nested(5_000), "nest")],
    ids=["size", "nesting"],
)
def test_a_value_over_a_limit_is_refused_at_the_call(db, value, words):
    with pytest.raises(SerializationError, match=words):
        echo.start(value)

    assert not Execution.objects.exists()


def test_an_event_over_the_limit_is_refused_at_the_call(db):
    with pytest.raises(SerializationError, match="MAX_VALUE_BYTES"):
        emit(Tick(number=1, text="x" * 5_000_000))

    assert not EmittedEvent.objects.exists()


def incompressible(size):
    generator = random.Random(size)
    return "".join(chr(generator.randrange(0x10000, 0x20000)) for _ in range(size // 4))


def test_the_longest_names_fit_their_indexes_together(durable):
    name, key = incompressible(500), incompressible(1000)

    class Long(Event, name=name):
        number: int

    @task(name=name, queue=name)
    def long(ctx):
        return ctx.wait_for_any(key, **{name: Long.where(number=1)}).key

    handle = long.using(dedupe_key=name, tags={name: name}).start()
    durable.drain()
    emit(Long(number=1), dedupe_key=name)
    durable.drain()

    assert handle.result() == name


@pytest.mark.parametrize("option", ["queue", "dedupe_key"])
def test_a_longer_name_is_refused(option):
    with pytest.raises(UsageError, match="501 bytes long, and the limit is 500"):
        echo.using(**{option: "x" * 501})


def test_a_longer_key_fails_the_execution_at_once(durable):
    @task
    def wordy(ctx):
        ctx.now("x" * 1001)

    handle = wordy.start()
    durable.drain()

    with pytest.raises(ExecutionFailed, match="the limit is 1,000"):
        handle.result()


@task
def wide(ctx, count):
    return ctx.wait_for_any("race", **{f"b{n}": Tick.where(number=n) for n in range(count)}).key


def test_a_race_takes_thousands_of_branches(durable):
    handle = wide.start(2_500)
    durable.drain()
    emit(Tick(number=2_499))
    durable.drain()

    assert handle.result() == "b2499"


def test_a_race_with_too_many_branches_names_the_limit_and_the_way_out(durable):
    most = size("branches per wait")
    handle = wide.start(most + 1)
    durable.drain()

    with pytest.raises(ExecutionFailed, match=rf"the limit is {most}.*__in"):
        handle.result()


def test_in_takes_ten_thousand_values_and_no_more(durable):
    @task
    def choosy(ctx):
        return ctx.wait_for_event("tick", Tick.where(number__in=range(10_000))).number

    handle = choosy.start()
    durable.drain()
    emit_many([Tick(number=10_000), Tick(number=9_999)])
    durable.drain()

    assert handle.result() == 9_999
    with pytest.raises(InvalidFilter, match="10,000"):
        Tick.where(number__in=range(10_001))


@pytest.mark.parametrize("batch", [1, 4, 11])
def test_a_full_mailbox_warns_and_still_yields_every_event_in_order(durable, shrink, caplog, batch):
    shrink("mailbox backlog", 3)

    @task
    def reader(ctx):
        ticks = ctx.listen("ticks", Tick)
        ctx.sleep("away", "1h")
        return [ticks.wait().number for _ in range(12)]

    handle = reader.start()
    durable.drain()
    for first in range(0, 11, batch):
        emit_many(Tick(number=n) for n in range(first, min(first + batch, 11)))
        durable.drain()
    assert Step.objects.filter(kind="event").count() == 3
    assert "The mailbox 'ticks'" in caplog.text

    durable.advance("1h")
    assert handle.status() == Status.WAITING
    emit(Tick(number=11))
    durable.drain()

    assert handle.result() == list(range(12))
