from durable_tasks import Context, Event, Retry, task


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
