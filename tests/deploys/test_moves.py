"""A task, an event or a stored class moves to another module."""

import pytest

from durable_tasks import ExecutionFailed, SerializationError, emit
from durable_tasks.values.codec import decode, encode

TYPES = """
import enum
from typing import Generic, TypeVar
from pydantic import BaseModel

T = TypeVar("T")

class Size(enum.Enum):
    SMALL = 1

@dataclass
class Line:
    size: Size

class Page(BaseModel, Generic[T]):
    item: T

@task(name="order")
def order(ctx):
    line = ctx.step("price", Line, Size.SMALL)
    ctx.step("book", repr, line)
    ctx.sleep("pause", "1h")
    return line
"""

RENAMES = {f"shop.{name}": f"store.{name}" for name in ("Size", "Line", "Page")}

EVENTS = """
class Shipped(Event{pin}):
    order: int

@task(name="order")
def order(ctx):
    {body}
"""

PINNED = ', name="shop.Shipped"'

WAITS = [
    'return ctx.wait_for_event("shipped", Shipped, timeout="1h")',
    'return ctx.subscribe("shipped", Shipped).wait(timeout="1h")',
    'return ctx.listen("shipped", Shipped).wait(timeout="1h")',
    'return ctx.wait_for_any("race", shipped=Shipped, timeout="1h").event',
]


def test_a_moved_task_waits_until_its_old_name_is_pinned(durable, deploy, findings):
    source = """
        @task{}
        def order(ctx):
            ctx.sleep("pause", "1h")
            return __name__
    """
    handle = deploy(source.format("")).order.start()
    durable.drain()

    deploy(source.format(""), "store")
    durable.advance("2h")
    assert handle.status() in ("pending", "waiting")
    [(breaks, _, message)] = findings()
    assert breaks and "'shop.order'" in message and "name=" in message

    deploy(source.format("(name='shop.order')"), "store")
    durable.drain()
    assert handle.result() == "store"


@pytest.mark.parametrize("body", WAITS)
def test_a_moved_event_with_its_name_pinned_reaches_old_subscriptions(durable, deploy, body):
    handle = deploy(EVENTS.format(pin="", body=body)).order.start()
    durable.drain()
    store = deploy(EVENTS.format(pin=PINNED, body=body), "store")
    emit(store.Shipped(order=7))
    durable.drain()
    assert handle.result() == store.Shipped(order=7)


@pytest.mark.parametrize("body", WAITS)
def test_a_moved_event_fails_with_the_fix_and_a_retry_then_works(durable, deploy, findings, body):
    handle = deploy(EVENTS.format(pin="", body=body)).order.start()
    durable.drain()

    deploy(EVENTS.format(pin="", body=body), "store")
    [(breaks, _, message)] = findings()
    assert breaks and "name='shop.Shipped'" in message
    durable.advance("10m")

    # Sent by a process that still has the old code.
    emit(deploy(EVENTS.format(pin="", body=body)).Shipped(order=7))
    deploy(EVENTS.format(pin="", body=body), "store")
    durable.drain()
    with pytest.raises(ExecutionFailed, match=r"shop\.Shipped"):
        handle.result()

    store = deploy(EVENTS.format(pin=PINNED, body=body), "store")
    handle.retry()
    durable.drain()
    assert handle.result() == store.Shipped(order=7)


def test_renamed_types_keeps_results_and_step_arguments_valid(durable, deploy, findings, settings):
    handle = deploy(TYPES).order.start()
    durable.drain()
    settings.DURABLE_TASKS = {"RENAMED_TYPES": RENAMES}
    store = deploy(TYPES, "store")
    assert findings() == []
    durable.advance("1h", replay_each_step=True)
    assert handle.result() == store.Line(store.Size.SMALL)


def test_a_moved_class_fails_with_the_fix_and_a_retry_then_works(durable, deploy, settings):
    handle = deploy(TYPES).order.start()
    durable.drain()
    store = deploy(TYPES, "store")
    durable.advance("1h")
    with pytest.raises(ExecutionFailed, match=r"add 'shop\.Line' .* to .*RENAMED_TYPES"):
        handle.result()

    settings.DURABLE_TASKS = {"RENAMED_TYPES": RENAMES}
    handle.retry()
    durable.drain()
    assert handle.result() == store.Line(store.Size.SMALL)


def test_renames_are_followed_through_several_moves_and_into_generics(deploy, settings):
    shop = deploy(TYPES)
    stored = encode(shop.Page[shop.Line](item=shop.Line(shop.Size.SMALL)))
    again = {path: path.replace("store", "market") for path in RENAMES.values()}
    settings.DURABLE_TASKS = {"RENAMED_TYPES": RENAMES | again}
    market = deploy(TYPES, "market")
    page = decode(stored)
    assert type(page) is market.Page[market.Line]
    assert page.item == market.Line(market.Size.SMALL)


def test_a_class_can_move_back_to_a_path_that_was_renamed(deploy, settings):
    settings.DURABLE_TASKS = {"RENAMED_TYPES": {"shop.Size": "store.Size"}}
    from_store = encode(deploy(TYPES, "store").Size.SMALL)
    settings.DURABLE_TASKS = {"RENAMED_TYPES": {"store.Size": "shop.Size"}}
    shop = deploy(TYPES)
    assert decode(from_store) is decode(encode(shop.Size.SMALL)) is shop.Size.SMALL


def test_a_class_at_a_renamed_path_is_refused_since_it_would_come_back_as_another(deploy, settings):
    shop = deploy(TYPES + "\nclass Other(enum.Enum):\n    SMALL = 1\n")
    settings.DURABLE_TASKS = {"RENAMED_TYPES": {"shop.Size": "shop.Other"}}
    with pytest.raises(SerializationError, match=r"Remove 'shop\.Size' from .*RENAMED_TYPES"):
        encode(shop.Size.SMALL)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("shop.Nothing", r"shop\.Nothing is not an imported"),
        ("os.system", r"os\.system is not an imported"),
        ("shop.Size", "another kind of class"),
        ("old.Line", r"old\.Line is not an imported"),
    ],
)
def test_a_rename_to_no_such_class_is_a_clear_error(deploy, settings, target, message):
    deploy(TYPES)
    settings.DURABLE_TASKS = {"RENAMED_TYPES": {"old.Line": target}}
    with pytest.raises(SerializationError, match=message):
        decode('{"$dataclass":["old:Line",{"size":1}]}')
