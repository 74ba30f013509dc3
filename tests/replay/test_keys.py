"""How a replay finds its records: keys, occurrences, and code that has changed."""

from itertools import count
from unittest.mock import Mock

import pytest

from durable_tasks import Event, ExecutionFailed, task
from tests.support.notes import note, notes


class Ticked(Event):
    pass


def test_a_key_used_again_is_numbered_by_occurrence(durable):
    counter = count()

    @task
    def loop(ctx):
        numbers = []
        for _ in range(3):
            numbers.append(ctx.step("count", lambda: next(counter)))
            ctx.sleep("nap", "1h")
        return numbers

    handle = loop.start()
    durable.advance("4h", replay_each_step=True)

    assert handle.result() == [0, 1, 2]
    assert [(r.key, r.occurrence) for r in durable.history(handle)] == [
        (key, occurrence) for occurrence in (1, 2, 3) for key in ("count", "nap")
    ]


def test_no_key_collides_with_another_or_with_an_occurrence(durable):
    keys = ["a", "a", "a#2", "a:2", "a::2", "A", "a ", " ", "%s", "'\"\\", "ключ 🔑", "k" * 1000]
    counter = count()

    @task
    def odd_keys(ctx):
        return [ctx.step(key, lambda: next(counter)) for key in keys]

    handle = odd_keys.start()
    durable.drain(replay_each_step=True)

    assert handle.result() == list(range(len(keys)))


def test_steps_may_be_added_removed_and_reordered_while_it_sleeps(durable):
    keys = ["a", "b", "c"]

    @task
    def evolving(ctx):
        results = [ctx.step(key, note, key) for key in keys]
        ctx.sleep("nap", "1h")
        return results

    handle = evolving.start()
    durable.drain()
    keys[:] = ["c", "new", "a"]
    durable.advance("2h")

    assert (handle.result(), notes()) == (["c", "new", "a"], ["a", "b", "c", "new"])


CALLS = {
    "step": lambda ctx: ctx.step("it", int),
    "sleep": lambda ctx: ctx.sleep("it", 0),
    "now": lambda ctx: ctx.now("it"),
    "emit": lambda ctx: ctx.emit("it", Ticked()),
    "subscribe": lambda ctx: ctx.subscribe("it", Ticked),
    "race": lambda ctx: ctx.wait_for_any("it", tick=Ticked, timeout=0),
}


@pytest.mark.parametrize(
    ("recorded", "replayed"), list(zip(CALLS, [*list(CALLS)[1:], "step"], strict=True))
)
def test_a_key_replayed_as_another_kind_fails_at_once_and_names_both(durable, recorded, replayed):
    @task
    def changing(ctx):
        CALLS[deployed](ctx)
        ctx.sleep("nap", "1h")

    deployed = recorded
    handle = changing.start()
    durable.drain()
    deployed = replayed
    durable.advance("1h")

    with pytest.raises(ExecutionFailed, match=f"ReplayMismatch.*'it'.*{recorded}.*{replayed}"):
        handle.result()

    deployed = recorded
    handle.retry()
    durable.drain()
    assert handle.result() is None


def test_the_kit_fails_on_a_step_that_is_replayed_with_other_arguments(durable):
    counter = count()

    @task
    def unstable(ctx):
        ctx.step("mail", str, next(counter))
        ctx.sleep("nap", "1h")

    unstable.start()

    with pytest.raises(AssertionError, match="'mail' was replayed with other arguments"):
        durable.advance("2h")


def test_arguments_that_cannot_be_stored_are_passed_and_never_count_as_changed(durable):
    fn = Mock(return_value=None)

    @task
    def with_a_client(ctx):
        ctx.step("call", fn, object(), 7, session=object())
        ctx.sleep("nap", "1h")

    handle = with_a_client.start()
    durable.advance("2h")

    assert (handle.result(), fn.call_count) == (None, 1)


def test_a_step_that_changes_its_own_argument_is_not_taken_for_changed(durable):
    @task
    def consumer(ctx):
        last = ctx.step("pop", list.pop, [1, 2])
        ctx.sleep("nap", "1h")
        return last

    handle = consumer.start()
    durable.advance("2h")

    assert handle.result() == 2
