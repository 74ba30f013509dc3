"""What `@task` accepts, and what it makes."""

import functools
import importlib
import sys

import pytest

from durable_tasks import Task, UsageError, task
from durable_tasks.models import Execution


@task
def documented(ctx):
    """Does nothing."""


def test_the_default_name_is_the_dotted_path():
    assert isinstance(documented, Task)
    assert documented.name == "tests.client.test_task.documented"
    assert documented.__doc__ == "Does nothing."


def test_the_decorator_s_options_go_into_each_execution(db):
    @task(name="billing.charge", queue="money", priority=3)
    def charge(ctx):
        pass

    charge.start()

    assert Execution.objects.values_list("task_name", "queue", "priority").get() == (
        "billing.charge",
        "money",
        3,
    )


def test_two_functions_cannot_share_a_name(durable):
    @task(name="taken")
    def first(ctx):
        return "first"

    with pytest.raises(UsageError, match=r"'taken'.*first.*second.*another name="):

        @task(name="taken")
        def second(ctx):
            return "second"

    handle = first.start()
    durable.drain()
    assert handle.result() == "first"


def test_a_function_pasted_twice_in_one_module_is_an_error():
    @task
    def pasted(ctx):
        pass

    with pytest.raises(UsageError, match="Two functions"):

        @task
        def pasted(ctx):
            pass


def make_charge(provider):
    @task
    def charge(ctx):
        return provider

    return charge


def test_a_factory_called_twice_by_a_late_import_is_an_error(durable, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = tmp_path / "late_charges.py"
    source.write_text(f"from {__name__} import make_charge\ncard = make_charge('card')\n")
    module = importlib.import_module("late_charges")
    try:
        importlib.reload(module)
        source.write_text(source.read_text() + "bank = make_charge('bank')\n")
        with pytest.raises(UsageError, match=r"Two functions.*factory"):
            importlib.reload(module)
    finally:
        del sys.modules["late_charges"]

    handle = module.card.start()
    durable.drain()
    assert handle.result() == "card"


async def async_generator(ctx):
    yield


def generator(ctx):
    yield


def without_context():
    pass


def wrapped(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def test_an_async_body_is_recognised_under_a_plain_wrapper(db, durable):
    @task
    @wrapped
    async def body(ctx):
        return await ctx.step("sum", sum, [1, 2])

    handle = body.start()
    durable.drain()

    assert handle.result(0) == 3


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        (async_generator, "generator.*without yield"),
        (generator, "generator.*without yield"),
        (wrapped(generator), "generator.*without yield"),
        (without_context, r"def without_context\(ctx, \.\.\.\)"),
        ("a.name", r"@task\(name=\.\.\.\)"),
        (dict, "takes a function"),
    ],
)
def test_a_body_that_cannot_be_replayed_is_refused_with_the_way_to_write_it(body, fix):
    with pytest.raises(UsageError, match=fix):
        task(body)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"name": ""}, "name is empty"),
        ({"queue": 3}, "queue must be text"),
        ({"priority": "high"}, "priority='high'"),
        ({"retry": 3}, r"Retry\(attempts=3\)"),
    ],
)
def test_a_bad_option_is_refused_when_decorating(option, message):
    with pytest.raises(UsageError, match=message):
        task(**option)(lambda ctx: None)


def test_a_body_may_be_wrapped_by_another_decorator(durable):
    @task
    @wrapped
    def double(ctx, number):
        return 2 * number

    with pytest.raises(TypeError, match="number"):
        double.start()
    handle = double.start(4)
    durable.drain()

    assert handle.result() == 8


def test_calling_a_task_says_how_to_start_it():
    with pytest.raises(UsageError, match=r"\.start\("):
        documented()
