from datetime import datetime
from typing import Any, assert_type

from durable_tasks import (
    Context,
    ExecutionHandle,
    Retry,
    Status,
    current_step,
    emit,
    get_execution,
    task,
)
from tests.types.cases.samples import Decided, charge, fetch, greet, halve


def start_takes_the_task_s_arguments() -> None:
    assert_type(greet.start("Ada", times=2), ExecutionHandle[str])
    assert_type(halve.start(number=1).result(), float)
    assert_type(greet.using(delay="1h", tags={"order": 1}).start("Ada").result("1s"), str)
    assert_type(halve.start_many([(1,), (2,)]), list[ExecutionHandle[float]])
    assert_type(get_execution("id"), ExecutionHandle[Any])
    assert_type(halve.start(1).status(), Status)

    greet.start()  # type: ignore[call-arg]  # pyright: ignore
    greet.start(1)  # type: ignore[arg-type]  # pyright: ignore
    greet.start("Ada", tiems=2)  # type: ignore[call-arg]  # pyright: ignore
    halve.start("1")  # type: ignore[arg-type]  # pyright: ignore
    halve.using(priority=1).start("1")  # type: ignore[arg-type]  # pyright: ignore
    halve.using(dedupe_while="ever")  # type: ignore[arg-type]  # pyright: ignore


def a_task_is_not_called() -> None:
    greet("Ada")  # type: ignore[arg-type]  # pyright: ignore


async def the_async_twins_are_typed_alike() -> None:
    handle = await greet.astart("Ada")
    assert_type(await handle.aresult(), str)
    await greet.astart(1)  # type: ignore[arg-type]  # pyright: ignore


def a_body_takes_a_context_first() -> None:
    def without_context(number: int) -> None: ...

    task(without_context)  # type: ignore[arg-type]  # pyright: ignore


def a_step_takes_its_function_s_arguments(ctx: Context) -> None:
    assert_type(ctx.step("charge", charge, 1, key="k"), bool)
    assert_type(ctx.step("count", lambda: len("abc")), int)
    assert_type(ctx.using(retry=Retry(), atomic=True, timeout="1m").step("c", charge, 1), bool)

    ctx.step("charge", charge)  # type: ignore  # pyright: ignore
    ctx.step("charge", charge, "1")  # type: ignore  # pyright: ignore
    ctx.step("charge", charge, 1, kye="k")  # type: ignore  # pyright: ignore
    ctx.step("charge", charge(1))  # type: ignore  # pyright: ignore
    ctx.using(atomic=True).step("charge", charge, "1")  # type: ignore  # pyright: ignore


def an_async_step_gives_what_it_awaits(ctx: Context) -> None:
    assert_type(ctx.step("fetch", fetch, "url"), bytes)
    ctx.step("fetch", fetch, 1)  # type: ignore  # pyright: ignore


def the_rest_of_the_context(ctx: Context) -> None:
    assert_type(ctx.now(), datetime)
    assert_type(current_step().idempotency_key, str)
    ctx.sleep("nap", 1)
    ctx.sleep("nap", ctx.created_at)
    ctx.sleep("nap", None)  # type: ignore[arg-type]  # pyright: ignore
    ctx.emit("decided", Decided)  # type: ignore[arg-type]  # pyright: ignore


def emit_takes_an_event_or_a_name() -> None:
    emit(Decided(approved=True), dedupe_key="k")
    emit("decided", {"approved": "yes"}, dedupe_key="k")
    emit(Decided)  # type: ignore  # pyright: ignore
    Decided(aproved=True)  # type: ignore[call-arg]  # pyright: ignore
