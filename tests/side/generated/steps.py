"""The functions of the generated steps. Each goes on until the seed lets it end."""

from durable_tasks import PermanentError, Retry, current_step
from tests.side.generated.runs import current_run
from tests.support.notes import note


def works(caller):
    current_run.get().hold_thread()
    return caller


async def aworks(caller):
    await current_run.get().hold_task()
    return caller


def atomic(caller):
    # It is not held, since all share one connection.
    address, _ = current_run.get().note_attempt()
    note(str(address))
    return caller


def _at_second_attempt(caller):
    if current_step().attempt == 1:
        raise ConnectionError(caller)
    return caller


def _never(caller):
    raise LookupError(caller)


def _once_mended(caller):
    if not current_run.get().world.is_mended:
        raise PermanentError(caller)
    return caller


def _both_kinds(end):
    async def on_the_loop(caller):
        return end(await aworks(caller))

    return lambda caller: end(works(caller)), on_the_loop


flaky, aflaky = _both_kinds(_at_second_attempt)
fails, afails = _both_kinds(_never)
broken, abroken = _both_kinds(_once_mended)


async def aslow(caller):
    return await aworks(caller)


OPTIONS = {
    atomic: {"atomic": True},
    flaky: {"retry": Retry(2, delay=60, jitter=0)},
    aflaky: {"retry": Retry(2, delay=0)},
    fails: {"retry": Retry(2, delay=0)},
    afails: {"retry": Retry(2, delay=60, jitter=0)},
    aslow: {"retry": Retry(1), "timeout": 60},
}
# What a step may fail with. The body gets `StepFailed` only for one that is broken.
ERRORS = {
    fails: "LookupError",
    afails: "LookupError",
    aslow: "StepTimeout",
    broken: "PermanentError",
    abroken: "PermanentError",
}
