import re

from durable_tasks import Event, PermanentError, emit, task
from durable_tasks.insight.branches import MAX_SHOWN


class Decided(Event):
    approval: int
    approved: bool = True


class Replied(Event, name="thread.replied"):
    approval: int


@task
def approval(ctx):
    decision = ctx.subscribe("decided", Decided.where(approval=1))
    ctx.wait_for_any("race", decision=decision, reply=Replied.where(approval__gt=1), timeout="1h")


def test_open_race_shows_each_branch_in_words(durable, read):
    handle = approval.start()
    durable.drain()

    assert (
        "race waiting decision waiting Decided where approval = 1 "
        "reply waiting thread.replied where approval > 1 timeout waiting 2"
    ) in read(handle, "history")
    assert "Status waiting at race" in read(handle, "overview")
    subscriptions = read(handle, "subscriptions")
    assert "decided race Decided where approval = 1" in subscriptions
    assert "race::reply race thread.replied where approval > 1" in subscriptions


def test_winner_is_shown_with_its_payload_and_losers_with_their_filters(durable, read):
    handle = approval.start()
    durable.drain()
    emit(Decided(approval=1, approved=False))
    durable.drain()

    assert (
        "Won by decision decision won Decided where approval = 1 "
        "→ Decided(approval=1, approved=False) "
        "reply lost thread.replied where approval > 1 timeout lost"
    ) in read(handle, "history")
    assert read(handle, "subscriptions") == ""


def test_timeout_wins_and_the_losing_handle_is_closed(durable, read):
    handle = approval.start()
    durable.advance("1h")

    history = read(handle, "history")

    assert "subscribe decided closed" in history
    assert re.search("race timed out decision lost .* reply lost .* timeout won", history)


def test_cancelled_race_has_no_winner_and_no_losers(durable, read):
    handle = approval.start()
    durable.drain()
    handle.cancel()
    durable.drain()

    history = read(handle, "history")

    assert "race cancelled decision Decided where approval = 1 reply thread.replied" in history
    assert not re.search("won|lost", history)


def test_timer_mailbox_and_child_as_branches(durable, read):
    @task
    def doomed(ctx):
        raise PermanentError("out of stock")

    @task
    def body(ctx):
        inbox, timer = ctx.listen("inbox", Replied), ctx.timer("due", "1h")
        ctx.wait_for_any("race", mail=inbox, late=timer, child=ctx.start("ship", doomed))
        ctx.sleep("rest", "1d")

    handle = body.start()
    durable.drain()
    emit(Replied(approval=4))
    durable.drain()

    history = read(handle, "history")
    assert re.search("listen inbox opened .* timer due set .* child ship started", history)
    assert "mail lost thread.replied late lost a timer set for 2" in history
    assert re.search(r"child won the end of \S+ → failed with PermanentError: out of", history)
    assert "event inbox received thread.replied(approval=4)" in history
    assert "Mailbox: 1 received, 0 taken" in read(handle, "subscriptions")


def test_wait_for_all_tells_who_has_arrived(durable, read):
    @task
    def body(ctx):
        ctx.wait_for_all("both", a=Decided, b=Replied, timeout="1h")

    handle = body.start()
    durable.drain()
    emit(Decided(approval=1))
    durable.drain()
    assert "Needs 2 a arrived Decided b waiting" in read(handle, "history")

    durable.advance("1h")

    assert re.search("Got 1 of 2 a arrived .* b missed", read(handle, "history"))


def test_wait_on_a_closed_handle_names_it(durable, read):
    @task
    def body(ctx):
        decided = ctx.subscribe("decided", Decided)
        ctx.wait_for_any("race", decided=decided, timeout=0)
        decided.wait()

    handle = body.start()
    durable.drain()

    assert "failed This handle was already closed: decided" in read(handle, "history")


def test_each_continuation_shows_its_own_filter(durable, read):
    @task
    def body(ctx, n):
        ctx.wait_for_any("race", it=ctx.subscribe("it", Decided.where(approval=n)), timeout="1h")
        ctx.continue_as_new(n + 1)

    handle = body.start(1)
    durable.advance("1h")

    before, after = read(handle, "history").split("Continued as new")

    assert "it lost Decided where approval = 1" in before
    assert "it waiting Decided where approval = 2" in after


def test_wide_race_is_cut_short_but_keeps_its_winner(durable, read):
    @task
    def body(ctx):
        ctx.wait_for_any("race", **{f"b{n}": Decided.where(approval=n) for n in range(100)})

    handle = body.start()
    durable.drain()
    emit(Decided(approval=99))
    durable.drain()

    history = read(handle, "history")

    assert history.count(" lost ") == MAX_SHOWN
    assert "b99 won" in history
    assert f"{100 - MAX_SHOWN - 1} more not shown" in history
