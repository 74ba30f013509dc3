from datetime import datetime, timedelta
from typing import Literal, assert_never, assert_type

from durable_tasks import Context, TimedOut, WaitHandle, Winner
from tests.types.cases.samples import Decided, Replied

MYPY = False


def without_a_timeout_there_is_always_a_winner(ctx: Context) -> None:
    handle = ctx.subscribe("a", Decided)
    assert_type(ctx.wait_for_any("r", a=handle), Winner[Decided])
    assert_type(ctx.wait_for_any("r", a=Decided), Winner[Decided])
    assert_type(ctx.wait_for_any("r", a=Decided.where(approved=True)), Winner[Decided])
    assert_type(ctx.wait_for_any("r", a=handle, b=Decided, timeout=None), Winner[Decided])


def with_a_timeout_there_may_be_none(ctx: Context, at: datetime, maybe: str | None) -> None:
    assert_type(ctx.wait_for_any("r", a=Decided, timeout="1h"), Winner[Decided] | TimedOut)
    assert_type(ctx.wait_for_any("r", a=Decided, timeout=0), Winner[Decided] | TimedOut)
    assert_type(ctx.wait_for_any("r", a=Decided, timeout=timedelta(1)), Winner[Decided] | TimedOut)
    assert_type(ctx.wait_for_any("r", a=Decided, timeout=at), Winner[Decided] | TimedOut)
    assert_type(ctx.wait_for_any("r", a=Decided, timeout=maybe), Winner[Decided] | TimedOut)

    outcome = ctx.wait_for_any("r", a=Decided, timeout="1h")
    print(outcome.event.approved)  # type: ignore[union-attr]  # pyright: ignore


def different_events_make_a_union(ctx: Context) -> None:
    annotated: Winner[Decided | Replied] = ctx.wait_for_any("r", a=Decided, b=Replied)
    narrow: Winner[Decided] = ctx.wait_for_any("r", a=Decided, b=Replied)  # type: ignore  # pyright: ignore
    print(annotated, narrow)

    inferred = ctx.wait_for_any("r", a=ctx.subscribe("a", Decided), b=Replied.where(text=""))
    if MYPY:
        from durable_tasks import Event

        assert_type(inferred, Winner[Event])
    else:
        assert_type(inferred, Winner[Decided | Replied])


def a_class_pattern_narrows_the_event(ctx: Context) -> None:
    outcome = ctx.wait_for_any("r", decision=Decided, reply=Replied, timeout="1h")
    match outcome:
        case Winner("decision", Decided(approved=approved) as event):
            assert_type(event, Decided)
            assert_type(approved, bool)
        case Winner("reply", Replied(text=text)):
            assert_type(text, str)
        case TimedOut():
            assert_type(outcome.key, Literal["timeout"])
            assert_type(outcome.event, None)


def a_match_can_be_exhaustive(ctx: Context) -> None:
    outcome = ctx.wait_for_any("r", decision=Decided, timeout="1h")
    match outcome:
        case Winner():
            assert_type(outcome.event, Decided)
        case TimedOut():
            pass
        case _:
            assert_never(outcome)


def timeout_is_not_a_branch_s_name(ctx: Context, handle: WaitHandle[Replied]) -> None:
    ctx.wait_for_any("r", a=Decided, timeout=handle)  # type: ignore  # pyright: ignore
    ctx.wait_for_any("r", a=Decided, timeout=Replied)  # type: ignore  # pyright: ignore
    ctx.wait_for_any("r", a=Decided, timeout=Replied.where())  # type: ignore  # pyright: ignore


def a_value_is_not_a_branch(ctx: Context) -> None:
    ctx.wait_for_any("r", a="decided")  # type: ignore  # pyright: ignore
    ctx.wait_for_any("r", a=Decided(approved=True))  # type: ignore  # pyright: ignore


def names_may_be_computed(ctx: Context, votes: dict[str, WaitHandle[Decided]]) -> None:
    assert_type(ctx.wait_for_any("r", timeout=None, **votes), Winner[Decided])
    assert_type(ctx.wait_for_any("r", timeout="1h", **votes), Winner[Decided] | TimedOut)
    assert_type(ctx.wait_for_any("r", key=Decided), Winner[Decided])


def outcomes_are_frozen(winner: Winner[Decided]) -> None:
    winner.key = "other"  # type: ignore[misc]  # pyright: ignore


def single_waits_give_their_event(ctx: Context) -> None:
    assert_type(ctx.subscribe("a", Decided.where(approved=True)), WaitHandle[Decided])
    assert_type(ctx.subscribe("a", Decided).wait("1h"), Decided)
    assert_type(ctx.wait_for_event("a", Replied.where(text=""), timeout=5), Replied)
    ctx.subscribe("a", Decided(approved=True))  # type: ignore  # pyright: ignore
    ctx.wait_for_event("a", int)  # type: ignore  # pyright: ignore
