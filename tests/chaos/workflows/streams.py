"""Steps that write to streams, and fail, time out or are cancelled halfway."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from durable_tasks import Context, Retry, StepFailed, current_step, task
from tests.chaos import trace
from tests.chaos.workflows.parts import RETRY, Quill, call_key, require_repair, saw, tracer

PAGES = 6
PAGE_SECONDS = 0.04
_USING = {
    "timeout": {"timeout": 0.6, "retry": Retry(attempts=60, delay=0)},
    "fatal": {"retry": Retry(attempts=2, delay="50ms")},
}


@task(name="story", retry=RETRY)
def story(ctx: Context, number: int, options: dict, continued: bool = False) -> str:
    if continued:
        # The same key as before, whose retraction must spare the earlier continuation's chunks.
        _Teller(ctx, "aside@1", mishap="stumble", pages=2).tell()
    else:
        aside = _Teller(ctx, "aside", is_async=not options["async"]).spawn()
        mishap, is_async, checkpoints = options["mishap"], options["async"], options["checkpoints"]
        teller = _Teller(ctx, "pages", mishap, is_async, checkpoints, number=number)
        try:
            if mishap == "drop":
                teller.drop()
            else:
                teller.tell(options["spawns"])
        except StepFailed as failure:
            if mishap != "fatal":
                raise
            saw(ctx, "the last run of pages", re.search(r"planned (\w+)", str(failure))[1])
        aside.result()
        if options["continues"]:
            ctx.continue_as_new(number, options, True)
        _Teller(ctx, "aside#2", mishap="stumble", pages=2).tell()
    _Teller(ctx, "sign@1" if continued else "sign", pages=1).tell()
    return "told"


@dataclass
class _Teller:
    """One step, in one run of the body."""

    ctx: Context
    key: str
    mishap: str = ""
    is_async: bool = False
    checkpoints: bool = False
    pages: int = PAGES
    number: int = 0
    quills: list[Quill] = field(default_factory=list)

    def tell(self, spawns: bool = False) -> None:
        token = self.spawn().result() if spawns else self._call("step")
        saw(self.ctx, self.key, token)

    def spawn(self) -> Any:
        return self._call("spawn")

    def drop(self) -> None:
        """What it wrote before the cancel has to stay, and nothing from after it may come."""
        handle = self.spawn()
        self.ctx.sleep("listen", 0.2)
        written = [quill.last for quill in self.quills[-1:] if quill.last]
        handle.cancel()
        self.ctx.wait_for_any("silence", ended=handle)
        for quill in self.quills:
            quill.is_late = True
        for last in written:
            saw(self.ctx, f"written before the cancel of {self.key}", last)

    def _call(self, how: str) -> Any:
        caller = self.ctx.using(**_USING.get(self.mishap, {}))
        return getattr(caller, how)(call_key(self.key), self._function())

    def _function(self) -> Callable[[], Any]:
        begin = tracer(self.ctx, self.key)

        def run() -> str:
            ran = begin()
            for page, seconds in self._script(ran):
                time.sleep(seconds)
                if page:
                    current_step().checkpoint([ran.token, page])
                    trace.write(trace.Passed(ran.execution, ran.token, page))
            return ran.token

        async def arun() -> str:
            ran = begin()
            for page, seconds in self._script(ran):
                await asyncio.sleep(seconds)
                if page:
                    await current_step().acheckpoint([ran.token, page])
                    trace.write(trace.Passed(ran.execution, ran.token, page))
            return ran.token

        return arun if self.is_async else run

    def _script(self, ran: trace.Ran) -> Iterator[tuple[int | None, float]]:
        """Writes the chunks, and yields the page to checkpoint, if any, and the pause before."""
        self.quills.append(quill := Quill(ran))
        last_page = self.pages
        for page in itertools.count(ran.resumed[1] + 1 if ran.resumed else 1):
            if self.mishap == "drop" and not current_step().cancelled:
                last_page = page + 3  # A plain function goes on for a while after its cancel.
            if page > last_page:
                return
            quill.open(page)
            yield None, PAGE_SECONDS
            if page == self.pages // 2 + 1:
                yield None, self._strike(ran)
            quill.close(page)
            if self.checkpoints and page % 2 == 0:
                yield page, 0

    def _strike(self, ran: trace.Ran) -> float:
        """Fails, or returns for how long to hang."""
        if self.mishap == "repair":
            require_repair(self.number)
        if self.mishap == "fatal" or (self.mishap == "stumble" and ran.attempt == 1):
            raise RuntimeError(f"planned {ran.token}")
        # It writes on while the next attempt is writing.
        hangs = self.mishap == "timeout" and ran.attempt == 1
        return _USING["timeout"]["timeout"] if hangs else 0
