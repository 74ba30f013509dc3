"""With many shapes of filter in use, dispatch tries only those that an event can match."""

import pytest

from durable_tasks import Event, Status, emit_many, task

pytestmark = pytest.mark.django_db


class Reading(Event):
    sensor: int = 0
    levels: dict[str, int | None] = {}


@task
def waiter(ctx, lookups):
    return ctx.wait_for_event("reading", Reading.where(**lookups)).sensor


def test_each_of_many_shapes_gets_its_own_event(durable):
    own = waiter.start_many(({f"levels__n{number}": 1},) for number in range(40))
    others = {
        "absent": waiter.start({"levels__missing": None}),
        "two fields": waiter.start({"sensor": 3, "levels__n3": 1}),
        "one absent": waiter.start({"sensor": 5, "levels__missing": None}),
        "no equality": waiter.start({"sensor__gt": 6}),
    }
    durable.drain()
    emit_many(Reading(sensor=number, levels={f"n{number}": 1}) for number in range(1, 40))
    durable.drain()

    assert own[0].status() == Status.WAITING
    assert [handle.result() for handle in own[1:]] == list(range(1, 40))
    assert [handle.result() for handle in others.values()] == [1, 3, 5, 7]
