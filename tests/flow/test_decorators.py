"""A decorator between `@task` and the body supplies some of the body's arguments."""

import json
from contextlib import contextmanager
from functools import partial, update_wrapper, wraps
from io import StringIO
from uuid import UUID

import pytest
from django.core.management import call_command

from durable_tasks import Limit, Rate, emit, get_execution, task
from durable_tasks.exceptions import InvalidArguments
from tests.flow.helpers import ParcelSent, executions

pytestmark = pytest.mark.django_db


def named(body):
    @wraps(body)
    def wrapper(ctx, order=None):
        return body(ctx, "client", order)

    return wrapper


def by_position(body):
    @wraps(body)
    def wrapper(ctx, *args, **kwargs):
        return body(ctx, "client", *args, **kwargs)

    return wrapper


def by_keyword(body):
    @wraps(body)
    def wrapper(*args, **kwargs):
        return body(*args, client="client", **kwargs)

    return wrapper


def through_kwargs(body):
    @wraps(body)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("client", "client")
        return body(*args, **kwargs)

    return wrapper


def through_partial(body):
    return update_wrapper(partial(body, client="client"), body)


def plain(body):
    @wraps(body)
    def wrapper(*args, **kwargs):
        return body(*args, **kwargs)

    return wrapper


@contextmanager
def managed():
    yield


def client_first(ctx, client, order: UUID | int = 0):
    ctx.sleep("pause", "1m")
    return client, order


def client_last(ctx, order: UUID | int = 0, *, client):
    return client_first(ctx, client, order)


supplied = pytest.mark.parametrize(
    "func",
    [
        pytest.param(named(client_first), id="named"),
        pytest.param(by_position(client_first), id="by_position"),
        pytest.param(by_keyword(client_last), id="by_keyword"),
        pytest.param(through_kwargs(client_last), id="through_kwargs"),
        pytest.param(through_partial(client_last), id="through_partial"),
        pytest.param(plain(by_position(plain(client_first))), id="stacked"),
    ],
)


def results():
    return [get_execution(each.id).result() for each in executions()]


@supplied
def test_a_task_is_started_without_what_its_decorator_supplies(durable, func):
    def key(order):
        return order

    job = task(name="job", concurrency=Limit(1, key=key), rate=Rate(9, "1m", key=key))(func)
    job.start(3)
    job.start(order=4)
    durable.drain()
    assert [each.limit_group for each in executions()] == ["limit job 3", "limit job 4"]

    out = StringIO()
    call_command("durable", "check-replay", "--json", stdout=out, stderr=StringIO())
    assert json.loads(out.getvalue())["findings"] == []
    durable.advance("1m")
    assert results() == [("client", 3), ("client", 4)]


@supplied
def test_an_event_starts_it_under_its_key(durable, func):
    task(name="job", on=ParcelSent, concurrency=Limit(1, key=lambda event: event.parcel))(func)
    emit(ParcelSent(parcel=7))
    durable.advance("1m")
    assert results() == [("client", ParcelSent(parcel=7))]
    assert executions().get().limit_group == "limit job 7"


@supplied
def test_a_tick_starts_it(durable, func):
    task(name="job", cron="@hourly")(func)
    durable.advance("61m")
    assert get_execution(executions().first().id).result()[0] == "client"


@supplied
def test_the_command_line_converts_its_arguments(durable, func):
    task(name="job")(func)
    call_command("durable", "start", "job", json.dumps([str(UUID(int=1))]), stdout=StringIO())
    durable.advance("1m")
    assert results() == [("client", UUID(int=1))]


@supplied
def test_arguments_that_no_decorator_could_make_fit_are_refused(func):
    job = task(name="job")(func)
    with pytest.raises(InvalidArguments, match="too many"):
        job.start(1, 2)
    with pytest.raises(InvalidArguments, match="odrer"):
        job.start(odrer=1)


@pytest.mark.parametrize("decorator", [plain, managed(), by_keyword])
def test_a_wrapper_that_passes_arguments_on_hides_no_missing_one(decorator):
    job = task(name="job")(decorator(lambda ctx, order, client: None))
    with pytest.raises(InvalidArguments, match="missing a required argument: 'order'"):
        job.start()


def test_a_key_may_take_an_optional_argument_that_the_decorator_supplies():
    limit = Limit(1, key=lambda order, client: order)
    task(name="job", concurrency=limit)(by_keyword(lambda ctx, order, client=None: None)).start(3)
    assert executions().get().limit_group == "limit job 3"


def test_a_decorated_method_is_a_task(durable):
    class Shop:
        @by_keyword
        def order(self, ctx, number, client):
            return client, number

    handle = task(name="job")(Shop().order).start(3)
    durable.drain()
    assert handle.result() == ("client", 3)
