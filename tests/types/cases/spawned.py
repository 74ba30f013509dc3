from typing import Any, assert_type
from uuid import UUID

from durable_tasks import (
    Branch,
    Context,
    StepFinished,
    StepHandle,
    TimedOut,
    Winner,
    current_step,
)
from tests.types.cases.samples import Decided, charge, fetch


def a_spawn_takes_its_function_s_arguments(ctx: Context) -> None:
    assert_type(ctx.spawn("charge", charge, 1, key="k"), StepHandle[bool])
    assert_type(ctx.spawn("fetch", fetch, "url"), StepHandle[bytes])
    assert_type(ctx.using(atomic=True, timeout="1m").spawn("c", charge, 1), StepHandle[bool])

    ctx.spawn("charge", charge)  # type: ignore  # pyright: ignore
    ctx.spawn("charge", charge, "1")  # type: ignore  # pyright: ignore
    ctx.spawn("charge", charge, 1, kye="k")  # type: ignore  # pyright: ignore
    ctx.spawn("charge", charge(1))  # type: ignore  # pyright: ignore
    ctx.spawn("fetch", fetch, 1)  # type: ignore  # pyright: ignore


def its_handle_gives_the_result(handle: StepHandle[bool]) -> StepHandle[int]:
    assert_type(handle.result(), bool)
    assert_type(handle.result(timeout="1m"), bool)
    handle.cancel()

    handle.result(timeout=Decided)  # type: ignore[arg-type]  # pyright: ignore
    handle.cancel("why")  # type: ignore[call-arg]  # pyright: ignore
    handle.wait()  # type: ignore[attr-defined]  # pyright: ignore
    return handle


def a_step_is_a_branch(ctx: Context, handle: StepHandle[bool]) -> Branch[StepFinished[bool]]:
    assert_type(ctx.wait_for_any("r", charged=handle), Winner[StepFinished[bool]])
    assert_type(ctx.wait_for_all("r", a=handle, b=handle), dict[str, StepFinished[bool]])
    assert_type(ctx.wait_for_some("r", 1, a=handle), dict[str, StepFinished[bool]])
    outcome = ctx.wait_for_any("r", page=ctx.spawn("fetch", fetch, "url"), timeout="1h")
    assert_type(outcome, Winner[StepFinished[bytes]] | TimedOut)
    if isinstance(outcome, Winner):
        assert_type(outcome.event.key, str)
        assert_type(outcome.event.result(), bytes)
        outcome.event.result(5)  # type: ignore[call-arg]  # pyright: ignore

    ctx.wait_for_any("r", charged=handle.result())  # type: ignore  # pyright: ignore
    return handle


def a_step_races_an_event(ctx: Context, handle: StepHandle[bool]) -> None:
    match ctx.wait_for_any("r", charged=handle, decided=Decided):
        case Winner("charged", StepFinished(key=key)):
            assert_type(key, str)
        case Winner("decided", Decided(approved=approved)):
            assert_type(approved, bool)


async def a_long_step_knows_about_itself() -> None:
    step = current_step()
    assert_type(step.cancelled, bool)
    assert_type(step.execution_id, UUID)
    assert_type(step.resume_from, Any)
    step.checkpoint({"page": 2})
    await step.acheckpoint({"page": 2})

    step.cancelled = True  # type: ignore[misc]  # pyright: ignore
    step.cancelled()  # type: ignore[operator]  # pyright: ignore
    step.checkpoint()  # type: ignore[call-arg]  # pyright: ignore
    step.acheckpoint(2)  # type: ignore[unused-coroutine]  # pyright: ignore
