from collections import Counter

import pytest

from durable_tasks import ChildFailed, Event, Retry, Status, emit, get_execution, task
from durable_tasks.models import Execution
from tests.support.notes import note, notes


class Release(Event):
    number: int


@task(retry=Retry(attempts=1))
def held(ctx, number):
    release = ctx.subscribe("release", Release.where(number=number))
    ctx.step("begin", note, str(number))
    release.wait()
    return 12 // number


@task
def same(ctx, item):
    return item


@task
def fan_out(ctx, numbers, concurrency=None):
    try:
        return ctx.map("all", held, numbers, concurrency=concurrency)
    except ChildFailed as failure:
        return str(failure), [end.status for end in failure.outcomes], failure.outcomes[-1].result()


def release(durable, *numbers):
    for number in numbers:
        emit(Release(number=number))
        durable.drain(replay_each_step=True)


def test_results_come_in_the_items_order_whatever_order_they_end_in(durable):
    handle = fan_out.start([1, 2, 3])
    durable.drain()
    release(durable, 3, 1, 2)

    assert handle.result() == [12, 6, 4]


@pytest.mark.parametrize("items", [[], [None], [(1, 2), [3], {"a": None}, 0, 0]])
def test_each_item_is_its_child_s_one_argument(durable, items):
    @task
    def parent(ctx):
        return ctx.map("all", same, iter(items), concurrency=2)

    handle = parent.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == items
    assert sum(handle.child_counts().values()) == len(items)


def test_a_map_waits_for_all_before_it_raises(durable):
    handle = fan_out.start([0, 3], concurrency=1)
    durable.drain()
    release(durable, 0)
    assert handle.status() == Status.WAITING
    release(durable, 3)

    message, statuses, last = handle.result()
    assert (statuses, last) == ([Status.FAILED, Status.SUCCEEDED], 4)
    assert "1 of 2 children" in message
    assert "ZeroDivisionError" in message


def test_each_end_lets_in_the_next_item(durable):
    fan_out.start([1, 2, 3, 4], concurrency=2)
    durable.drain()
    assert notes() == ["1", "2"]
    release(durable, 2)
    assert notes() == ["1", "2", "3"]


def test_cancelled_children_neither_stall_the_map_nor_widen_its_limit(durable):
    handle = fan_out.start([1, 2, 3, 4], concurrency=1)
    durable.drain()
    first, second, *_ = Execution.objects.filter(parent_id=handle.id).order_by("id")
    get_execution(second.id).cancel()
    durable.drain()
    assert notes() == ["1"]
    get_execution(first.id).cancel(force=True)
    durable.drain()
    assert notes() == ["1", "3"]
    release(durable, 3, 4)

    assert handle.result()[1] == ["cancelled", "cancelled", "succeeded", "succeeded"]


def test_the_limit_holds_for_delayed_children(durable):
    @task
    def parent(ctx):
        return ctx.map("all", held.using(delay="1h"), [1, 2], concurrency=1)

    handle = parent.start()
    durable.advance("2h")
    assert notes() == ["1"]
    release(durable, 1, 2)

    assert handle.result() == [12, 6]


def test_maps_nest_and_repeat_under_one_key(durable):
    @task
    def row(ctx, number):
        return ctx.map("cells", same, range(number), concurrency=1)

    @task
    def table(ctx):
        return [ctx.map("rows", row, numbers, concurrency=1) for numbers in ([1, 2], [0, 3])]

    handle = table.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == [[[0], [0, 1]], [[], [0, 1, 2]]]


@pytest.mark.parametrize("concurrency", [None, 3])
def test_the_parent_s_body_does_not_run_once_per_child(settle, concurrency):
    runs = Counter()

    @task
    def parent(ctx):
        runs["parent"] += 1
        return ctx.map("all", same, range(40), concurrency=concurrency)

    handle = parent.start()
    settle()

    assert handle.result(0) == list(range(40))
    assert runs["parent"] <= 3


def test_cancelling_the_parent_never_starts_the_items_that_were_held_back(settle):
    handle = fan_out.start(list(range(1, 7)), concurrency=2)
    settle()
    handle.cancel()
    settle()

    assert sorted(notes()) == ["1", "2"]
    assert handle.child_counts() == {Status.CANCELLED: 6}
