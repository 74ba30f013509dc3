from typing import assert_type

from durable_tasks import (
    AsyncContext,
    Chunk,
    Context,
    Event,
    ExecutionHandle,
    Receipt,
    Retracted,
    task,
)


class Said(Event):
    text: str


@task
def chat(ctx: Context, customer: int) -> str:
    said = ctx.wait_for_event("next", Said)
    ctx.reply("answer", said, said.text)
    ctx.reply("answer", said.text, "")  # type: ignore[arg-type]  # pyright: ignore[reportArgumentType]
    return said.text


@task
async def relay(ctx: AsyncContext, said: Said) -> None:
    await ctx.send("tell", await ctx.start("chat", chat, 1), said)


async def outside(handle: ExecutionHandle[str]) -> None:
    keyed = chat.using(dedupe_key="k", dedupe_while="live", message_key="m")
    assert_type(keyed.send(Said(text=""), 1), Receipt[str])
    assert_type((await handle.asend(Said(text=""))).execution, ExecutionHandle[str])
    keyed.send(Said(text=""), "1")  # type: ignore[arg-type]  # pyright: ignore[reportArgumentType]
    async for entry in handle.astream():
        assert_type(entry, Chunk | Retracted)
