from durable_tasks import AsyncContext, Context, Event, Retry, task


class Decided(Event):
    approved: bool


class Replied(Event):
    text: str


@task
def greet(ctx: Context, name: str, *, times: int = 1) -> str:
    return name * times


@task(queue="sums", retry=Retry(attempts=2))
def halve(ctx: Context, number: int) -> float:
    return number / 2


@task
async def shout(ctx: AsyncContext, text: str, *, times: int = 1) -> str:
    return text.upper() * times


@task(queue="sums")
async def count(ctx: AsyncContext, text: str) -> int:
    return len(text)


def charge(cents: int, *, key: str = "") -> bool:
    return True


async def fetch(url: str) -> bytes:
    return b""
