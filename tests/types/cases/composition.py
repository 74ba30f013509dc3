from datetime import datetime
from typing import Any, assert_type

from durable_tasks import (
    Branch,
    ChildFailed,
    ChildHandle,
    Context,
    Finished,
    Mailbox,
    TimedOut,
    Winner,
)
from tests.types.cases.samples import Decided, Replied, greet, halve


def children_take_their_task_s_arguments(ctx: Context) -> None:
    assert_type(ctx.start("c", greet, "Ada", times=2), ChildHandle[str])
    assert_type(ctx.using(detached=True).start("c", halve.using(queue="q"), 1).result(5), float)
    assert_type(ctx.invoke("c", halve, number=1), float)

    ctx.start("c", greet)  # type: ignore[call-arg]  # pyright: ignore
    ctx.start("c", greet, 1)  # type: ignore[arg-type]  # pyright: ignore
    ctx.invoke("c", halve, "1")  # type: ignore[arg-type]  # pyright: ignore
    ctx.invoke("c", len, "1")  # type: ignore[arg-type]  # pyright: ignore


def a_map_s_items_are_its_task_s_argument(ctx: Context) -> None:
    assert_type(ctx.map("m", halve, range(3), concurrency=2), list[float])
    assert_type(ctx.map("m", greet, ["Ada"]), list[str])

    ctx.map("m", halve, ["1"])  # type: ignore  # pyright: ignore


def a_mailbox_gives_its_event(ctx: Context) -> None:
    replies = ctx.listen("replies", Replied.where(text="").since(ctx.created_at))
    assert_type(replies, Mailbox[Replied])
    assert_type(replies.wait("1h"), Replied)
    assert_type(ctx.wait_for_any("r", reply=replies), Winner[Replied])


def a_timer_gives_its_time(ctx: Context) -> None:
    assert_type(ctx.wait_for_any("r", due=ctx.timer("t", "1h")), Winner[datetime])
    ctx.wait_for_any("r", a=Decided, timeout=ctx.timer("t", 1))  # type: ignore  # pyright: ignore


def an_execution_gives_its_end(ctx: Context) -> None:
    assert_type(ctx.wait_for_any("r", done=ctx.start("c", halve, 1)), Winner[Finished[float]])
    outcome = ctx.wait_for_any("r", done=greet.start("Ada"), timeout="1h")
    assert_type(outcome, Winner[Finished[str]] | TimedOut)
    if isinstance(outcome, Winner):
        assert_type(outcome.event.result(), str)


def every_kind_of_branch_can_be_in_one_race(ctx: Context) -> None:
    match ctx.wait_for_any(
        "r",
        decision=Decided,
        reply=ctx.listen("replies", Replied),
        due=ctx.timer("t", "1h"),
        done=ctx.start("c", halve, 1),
    ):
        case Winner("reply", Replied(text=text)):
            assert_type(text, str)
        case Winner("due", datetime() as at):
            assert_type(at, datetime)


def waiting_for_several_gives_a_dict(ctx: Context, votes: dict[str, Branch[Decided]]) -> None:
    assert_type(ctx.wait_for_all("w", a=Decided, b=Decided.where()), dict[str, Decided])
    assert_type(ctx.wait_for_all("w", c=ctx.start("c", halve, 1)), dict[str, Finished[float]])
    assert_type(ctx.wait_for_some("w", 2, timeout="1h", **votes), dict[str, Decided])

    ctx.wait_for_all("w", a=Decided, timeout=Replied)  # type: ignore[arg-type]  # pyright: ignore
    ctx.wait_for_some("w", a=Decided)  # type: ignore[call-arg]  # pyright: ignore


def continuing_does_not_return(ctx: Context) -> int:
    ctx.continue_as_new(1)


def a_child_s_failure_has_the_ends(failure: ChildFailed) -> None:
    assert_type(failure.outcomes, list[Finished[Any]])
