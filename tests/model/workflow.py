"""The task that plays a script on the real engine."""

from datetime import timedelta

from durable_tasks import (
    Cancelled,
    Event,
    PermanentError,
    Retry,
    SubscriptionClosed,
    WaitTimeout,
    current_step,
    task,
)
from tests.model.scripts import Close, Fail, Filter, Open, Pause, Wait

HOUR = timedelta(hours=1)

# By execution: what its latest run was given, replayed calls included.
outcomes = {}
_failed_once = set()


class Said(Event):
    topic: int
    number: int


@task
def child(ctx, hours):
    ctx.sleep("work", hours * HOUR)


@task(retry=Retry(delay=HOUR, jitter=0))
def play(ctx, script, round_=1, earlier=()):
    seen = outcomes[ctx.execution_id] = list(earlier)
    handles = {}
    try:
        for position, instruction in enumerate(script.instructions):
            key = str(position)
            match instruction:
                case Open("timer", hours=hours):
                    handles[position] = ctx.timer(key, hours * HOUR)
                case Open("child", hours=hours):
                    handles[position] = ctx.start(key, child, hours)
                case Open(kind, filter_):
                    handles[position] = getattr(ctx, kind)(key, _filter(ctx, filter_))
                case Close(mailbox):
                    handles[mailbox].close()
                case Pause("sleep"):
                    ctx.sleep(key, HOUR)
                case Pause("backoff"):
                    ctx.step(key, _stumble)
                case Fail():
                    ctx.step(key, _fail_once)
                case Wait():
                    seen.append(_outcome(ctx, key, instruction, handles))
        if round_ < script.rounds:
            ctx.continue_as_new(script, round_ + 1, seen)
    except Cancelled:
        seen.append("cancelled")
        ctx.sleep("compensate", HOUR)


def _stumble():
    if current_step().attempt == 1:
        raise ConnectionError


def _fail_once():
    if (key := current_step().idempotency_key) not in _failed_once:
        _failed_once.add(key)
        raise PermanentError


def _filter(ctx, spec):
    first, *more = spec.topics
    wanted = Said.where(topic__in=spec.topics) if more else Said.where(topic=first)
    if spec.since is None:
        return wanted
    return wanted.since(ctx.created_at if spec.since == "start" else spec.since * HOUR)


def _outcome(ctx, key, wait, handles):
    branches = {
        str(n): _filter(ctx, branch) if isinstance(branch, Filter) else handles[branch]
        for n, branch in enumerate(wait.branches)
    }
    try:
        how, received = "received", _receive(ctx, key, wait, branches)
    except SubscriptionClosed:
        return "closed"
    except WaitTimeout as timeout:
        if not wait.catches_timeout:
            raise
        how, received = "timed out", timeout.received
    return how, [(int(name), getattr(event, "number", None)) for name, event in received.items()]


def _receive(ctx, key, wait, branches):
    """Makes the most specific call that can express the wait."""
    timeout = None if wait.timeout is None else wait.timeout * HOUR
    if wait.needed == 1 and wait.catches_timeout:
        winner = ctx.wait_for_any(key, timeout=timeout, **branches)
        if winner.key == "timeout":
            raise WaitTimeout(key)
        return {winner.key: winner.event}
    if wait.needed < len(branches):
        return ctx.wait_for_some(key, wait.needed, timeout=timeout, **branches)
    if len(branches) == 1 and isinstance(wait.branches[0], Filter):
        return {"0": ctx.wait_for_event(key, branches["0"], timeout)}
    if len(branches) == 1 and hasattr(branches["0"], "wait"):
        return {"0": branches["0"].wait(timeout)}
    return ctx.wait_for_all(key, timeout=timeout, **branches)
