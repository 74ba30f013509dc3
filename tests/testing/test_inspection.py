import pytest

from durable_tasks import Event, Retry, TimedOut, UsageError, Winner, emit, task


class Signed(Event):
    contract: int


@task
def signing(ctx):
    signed = ctx.subscribe("signed", Signed.where(contract=1))
    for number in (1, 2):
        ctx.step("send", str, number)
    winner = ctx.wait_for_any(
        "race", mine=signed, theirs=Signed.where(contract=2), late=ctx.timer("late", "1d")
    )
    ctx.wait_for_any("last", again=Signed, timeout="1h")
    return winner.key


def test_history_lists_the_calls_in_order_with_their_results(durable):
    handle = signing.start()
    durable.drain()
    emit(Signed(contract=2))
    durable.advance("1h")

    history = [(e.key, e.occurrence, e.kind, e.result) for e in durable.history(handle)]
    assert history.pop(3)[:3] == ("late", 1, "timer")
    assert history == [
        ("signed", 1, "subscribe", None),
        ("send", 1, "step", "1"),
        ("send", 2, "step", "2"),
        ("race", 1, "race", Winner("theirs", Signed(contract=2))),
        ("last", 1, "race", TimedOut()),
    ]


@pytest.mark.parametrize("items", [[1], [1, 2]])
def test_history_gives_a_map_s_outcomes_as_a_list(durable, items):
    @task
    def same(ctx, item):
        return item

    @task
    def mapper(ctx):
        ctx.map("all", same, items)

    handle = mapper.start()
    durable.drain()

    assert [end.result() for end in durable.history(handle)[-1].result] == items


def test_waiting_for_lists_the_open_branches(durable):
    handle = signing.start()
    assert durable.waiting_for(handle) == []
    durable.drain()
    assert durable.waiting_for(handle) == ["mine", "theirs", "late"]
    durable.advance("1d")
    assert durable.waiting_for(handle) == ["again"]
    durable.advance("1h")
    assert durable.waiting_for(handle) == []


def test_waiting_for_leaves_out_what_has_arrived(durable):
    @task
    def both(ctx):
        ctx.wait_for_all("both", one=Signed.where(contract=1), two=Signed.where(contract=2))

    handle = both.start()
    durable.drain()
    emit(Signed(contract=1))
    durable.drain()

    assert durable.waiting_for(handle) == ["two"]


def test_result_fails_at_once_and_lists_the_open_branches(durable):
    handle = signing.start()
    durable.drain()

    with pytest.raises(UsageError) as raised:
        handle.result()
    assert raised.match("signing is waiting")
    assert raised.match(r"mine: .*Signed.*contract.*1")
    assert raised.match(r"theirs: .*Signed.*contract.*2")
    assert raised.match(r"(?s)late: a timer at .*durable\.advance")


def test_result_before_a_drain_says_to_drain(durable):
    with pytest.raises(UsageError, match=r"ready to run: call durable\.drain"):
        signing.start().result()


def test_result_shows_why_a_child_is_stuck(durable):
    @task(retry=Retry(delay="1h"))
    def child(ctx):
        ctx.step("divide", divmod, 1, 0)

    @task
    def parent(ctx):
        ctx.invoke("child", child)

    handle = parent.start()
    durable.drain()

    with pytest.raises(UsageError, match=r"(?s)child is pending.*'divide'.*ZeroDivisionError"):
        handle.result()
