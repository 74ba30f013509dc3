import time

from durable_tasks import Context, Event, task


class Ping(Event):
    number: int


class Pong(Event):
    number: int


def identity(value: int) -> int:
    return value


@task
def no_op(ctx: Context, number: int) -> int:
    return number


@task
def steps(ctx: Context, count: int) -> int:
    return sum(ctx.step("step", identity, 1) for _ in range(count))


@task
def waiter(ctx: Context, number: int) -> float:
    ctx.wait_for_event("ping", Ping.where(number=number))
    return time.time()


@task
def racer(ctx: Context, number: int) -> str:
    ping, pong = Ping.where(number=number), Pong.where(number=number)
    return ctx.wait_for_any("race", ping=ping, pong=pong, timeout="1h").key


@task
def fan_out(ctx: Context, count: int) -> int:
    print("parent ran", flush=True)
    return len(ctx.map("children", no_op, range(count)))
