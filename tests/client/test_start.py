"""`start`, `start_many` and the options of `using`."""

from datetime import datetime, timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from durable_tasks import (
    ExecutionNotFound,
    SerializationError,
    Status,
    UsageError,
    task,
)
from durable_tasks.models import Execution
from tests.app.models import Note
from tests.support.notes import note, notes


@task
def greet(ctx, name, *, greeting="Hello"):
    return ctx.step("greet", note, f"{greeting}, {name}")


def test_start_only_queues_and_the_task_gets_its_arguments(durable):
    handle = greet.start("Ada", greeting="Hi")
    assert (handle.created, handle.status(), notes()) == (True, Status.PENDING, [])

    durable.drain()

    assert handle.result() == "Hi, Ada"


def test_arguments_may_have_the_names_of_options(durable):
    @task
    def echo(ctx, **kwargs):
        return kwargs

    arguments = {"self": 1, "delay": "1h", "queue": 2, "key": 3, "args": 4}
    handle = echo.start(**arguments)
    durable.drain()

    assert handle.result() == arguments


def test_a_rollback_starts_nothing(durable):
    with transaction.atomic():
        handles = [greet.start("Ada"), *greet.start_many([("Bob",)])]
        transaction.set_rollback(True)
    durable.drain()

    assert notes() == []
    for handle in handles:
        with pytest.raises(ExecutionNotFound, match="rolled back"):
            handle.status()


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((), {}, TypeError, "greet.*missing.*'name'"),
        (("Ada", "Hi"), {}, TypeError, "too many"),
        (("Ada",), {"greting": "Hi"}, TypeError, "'greting'"),
        ((Note(pk=1),), {}, SerializationError, r"(?i)args\[0\].*its pk"),
        (("Ada",), {"greeting": [{1}]}, SerializationError, r"greeting.*\[0\].*sorted\(\)"),
    ],
)
def test_bad_arguments_are_refused_at_the_call_and_store_nothing(db, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        greet.start(*args, **kwargs)

    assert not Execution.objects.exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"delay": "1 month"}, "delay='1 month'"),
        ({"delay": -1}, "negative"),
        ({"delay": True}, "delay=True"),
        ({"delay": timedelta.max}, "delay="),
        ({"delay": datetime(2030, 1, 1)}, "naive"),
        ({"queue": ""}, "queue is empty"),
        ({"queue": "a\0"}, "NUL"),
        ({"priority": 2**31}, "priority=2147483648"),
        ({"priority": 1.5}, "priority=1.5"),
        ({"dedupe_key": 42}, "dedupe_key must be text"),
        ({"dedupe_key": "k" * 5000}, "hash"),
        ({"dedupe_key": "k", "dedupe_while": "running"}, "'kept' or 'live'"),
        ({"dedupe_while": "live"}, "Give a dedupe_key"),
        ({"tags": ["order"]}, "not a dict"),
        ({"tags": {"order": 1.5}}, r"tags\['order'\]=1.5"),
        ({"tags": {"order": "\0"}}, "NUL"),
        ({"tags": {str(n): n for n in range(100)}}, "at most"),
    ],
)
def test_a_bad_option_is_refused_by_name_and_stores_nothing(db, option, message):
    with pytest.raises(UsageError, match=message):
        greet.using(**option).start("Ada")

    assert not Execution.objects.exists()


def test_using_makes_a_copy_and_its_options_add_up(db):
    urgent = greet.using(priority=9).using(queue="fast")

    handles = [urgent.start("Ada"), urgent.using(priority=0).start("Bob"), greet.start("Cy")]

    rows = Execution.objects.in_bulk()
    assert [(rows[h.id].queue, rows[h.id].priority) for h in handles] == [
        ("fast", 9),
        ("fast", 0),
        ("default", 0),
    ]


def test_higher_priority_runs_first_and_equals_run_in_starting_order(durable):
    for name, priority, queue in [
        ("last", -1, "a"),
        ("third", 0, "b"),
        ("fourth", 0, "a"),
        ("second", 5, "a"),
        ("first", 6, "c"),
    ]:
        greet.using(priority=priority, queue=queue).start(name)
    durable.drain()

    assert notes() == [f"Hello, {name}" for name in ("first", "second", "third", "fourth", "last")]


@pytest.mark.parametrize("delay", [lambda: "2h", lambda: timezone.now() + timedelta(hours=2)])
def test_a_delayed_execution_is_pending_until_its_time(durable, delay):
    handle = greet.using(delay=delay()).start("Ada")

    durable.advance("1h59m")
    assert handle.status() == Status.PENDING
    durable.advance("2m")
    assert handle.status() == Status.SUCCEEDED


def test_a_delay_that_is_over_runs_at_once(durable):
    greet.using(delay=timezone.now() - timedelta(days=1)).start("Ada")
    greet.using(delay=0).start("Bob")
    durable.drain()

    assert notes() == ["Hello, Ada", "Hello, Bob"]


def test_executions_are_found_by_all_of_the_given_tags(db):
    first = greet.using(tags={"order": 42, "shop": "north"}).start("Ada")
    (second,) = greet.using(tags={"order": 43, "shop": "north"}).start_many([("Bob",)])
    greet.start("Cy")

    def tagged(**tags):
        return set(Execution.objects.tagged(**tags).values_list("id", flat=True))

    assert tagged(order=42) == {first.id}
    assert tagged(shop="north") == {first.id, second.id}
    assert tagged(order=42, shop="south") == set()


def test_start_many_is_one_statement_and_keeps_the_order(durable, django_assert_num_queries):
    with django_assert_num_queries(1):
        handles = greet.start_many((name,) for name in ["Ada", "Bob", "Cy"])
    durable.drain()

    assert [handle.result() for handle in handles] == ["Hello, Ada", "Hello, Bob", "Hello, Cy"]
    assert all(handle.created for handle in handles)


def test_start_many_needs_a_list(db):
    with pytest.raises(TypeError, match="list of argument tuples, not 5"):
        greet.start_many(5)


def test_start_many_of_nothing_starts_nothing(db):
    assert greet.start_many([]) == []


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ((), TypeError, "missing"),
        ("B", TypeError, r"write \('B',\)"),
        (({1},), SerializationError, "sorted"),
    ],
)
def test_one_bad_item_makes_start_many_start_none(db, bad, error, message):
    with pytest.raises(error, match=message):
        greet.start_many([("Ada",), bad])

    assert not Execution.objects.exists()
