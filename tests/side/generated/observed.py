"""A generated body's `ctx`: it passes each call on, notes it, and checks what it brings."""

import asyncio
import sys
from collections import Counter
from collections.abc import Coroutine
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from durable_tasks import Cancelled, Event, StepFailed, WaitTimeout
from durable_tasks.exceptions import Suspended
from tests.side.generated import steps

MAIL = "mail"
FILE = "<generated body>"

_in_shield = ContextVar("in_shield", default=False)


class Said(Event):
    topic: str
    number: int = 0


class Seen(NamedTuple):
    """One thing that a body did or got."""

    caller: str
    what: str
    value: Any = None
    # Whether it comes from a step that `retry()` may run again.
    is_provisional: bool = False

    def __str__(self):
        return f"{self.caller}: {self.what} {'' if self.value is None else self.value}"


def load(source):
    names = {"asyncio": asyncio, "Cancelled": Cancelled, "StepFailed": StepFailed, **vars(steps)}
    names["as_tasks"] = lambda *coroutines: [
        asyncio.create_task(each, name=str(number)) for number, each in enumerate(coroutines)
    ]
    exec(compile(source, FILE, "exec"), names)
    return names["body"]


class Step(NamedTuple):
    address: tuple[str, int]
    function: Any
    caller: str

    @property
    def is_broken(self):
        return self.function in (steps.broken, steps.abroken)


@dataclass(eq=False)
class Call(Coroutine):
    """Not an `async def`, which would hide it from the engine if a task is cancelled unstarted."""

    ctx: "Context"
    name: str
    awaited: Any
    # What the body gets for the value.
    then: Any = lambda value: value
    # The steps that can end it, the topics of the events that can, and the seconds that do.
    steps: tuple[Step, ...] = ()
    topics: tuple[str, ...] = ()
    seconds: int | None = None

    def __post_init__(self):
        self.caller, self.is_shielded = self.ctx.caller(), _in_shield.get()
        self.number = len(self.ctx.seen)
        self.ctx.note(Seen(self.caller, f"calls {self.name}"))

    def __await__(self):
        return self

    def __next__(self):
        return self.send(None)

    def send(self, value):
        return self._resume(self.awaited.send, value)

    def throw(self, error, *_):
        return self._resume(self.awaited.throw, error)

    def close(self):
        self.awaited.close()

    def _resume(self, resume, given):
        ctx = self.ctx
        try:
            future = resume(given)
        except StopIteration as returned:
            value = self.then(returned.value)
            self._ended("gets", None if isinstance(value, Handle) else value)
            raise StopIteration(value) from None
        except Suspended:
            raise
        except BaseException as error:
            self._ended("raises", f"{type(error).__name__} {getattr(error, 'error_type', '')}")
            if self._is_tolerated(error):
                raise StopIteration from None
            raise
        ctx.waiting[self.number] = self
        return future

    def _ended(self, how, value):
        is_provisional = any(step.is_broken for step in self.steps)
        if self.ctx.note(Seen(self.caller, f"{self.name} {how}", value, is_provisional)):
            self.ctx.waiting.pop(self.number, None)

    def _is_tolerated(self, error):
        expect, at = self.ctx.run.expect, f"{self.name} at {self.caller}"
        if isinstance(error, Cancelled):
            self.ctx.got_cancel = True
            expect(not self.is_shielded, f"Cancelled came in a shield: {at}")
            is_charging = self.name.startswith("step") and self.ctx.run.is_held(self.steps[0])
            expect(not is_charging, f"Cancelled came while its step ran: {at}")
        elif isinstance(error, StepFailed):
            (step,) = self.steps
            self.ctx.expect_stored(step)
            if error.error_type == "StepCancelled":
                was_asked = step in self.ctx.cancelled or self.ctx.run.world.was_cancelled
                is_spawned = not self.name.startswith("step")
                expect(is_spawned and was_asked, f"nobody has cancelled this step: {at}")
                return True
            is_its_own = error.error_type == steps.ERRORS.get(step.function)
            expect(is_its_own, f"a step brought another's failure: {at}, {error}")
            return not step.is_broken
        elif isinstance(error, WaitTimeout):
            expect(self.seconds is not None, f"a wait with no timeout timed out: {at}")
            return True
        else:
            expect(isinstance(error, asyncio.CancelledError), f"a call raised {error!r}: {at}")
        return False


@dataclass
class Handle:
    ctx: "Context"
    real: Any
    topic: str | None = None
    step: Step | None = None

    def wait(self, timeout=None):
        ctx, waited = self.ctx, self.real.wait(timeout)
        return Call(ctx, f"wait {self.topic}", waited, ctx.heard, (), (self.topic,), timeout)

    def result(self, timeout=None):
        ctx, step = self.ctx, self.step
        then = lambda value: ctx.result_of(step, value)  # noqa: E731
        return Call(ctx, "result", self.real.result(timeout), then, (step,), seconds=timeout)

    def cancel(self):
        self.ctx.cancelled.add(self.step)
        return Call(self.ctx, "cancel", self.real.cancel(), steps=(self.step,), seconds=0)


class Context:
    def __init__(self, real, run):
        self.real, self.run = real, run
        self.seen = []
        # The calls that are awaited, by their place in `seen`.
        self.waiting = {}
        # The numbers of the events from the mailbox.
        self.mail = []
        self.cancelled = set()
        self.got_cancel = False
        self._tasks = {}
        self._uses = Counter()

    def step(self, key, function):
        step, using = self._step(key, function)
        made = using.step(key, function, step.caller)
        return Call(self, f"step {step.address}", made, lambda x: self.result_of(step, x), (step,))

    def spawn(self, key, function):
        step, using = self._step(key, function)
        made = using.spawn(key, function, step.caller)
        return Call(self, f"spawn {step.address}", made, lambda real: Handle(self, real, step=step))

    def sleep(self, key, seconds):
        return Call(self, f"sleep {key}", self.real.sleep(key, seconds), seconds=seconds)

    def wait_for_event(self, key, topic, timeout):
        made = self.real.wait_for_event(key, Said.where(topic=topic), timeout)
        return Call(self, f"event {key}", made, self.heard, (), (topic,), timeout)

    def wait_for_any(self, key, timeout, **branches):
        def won(winner):
            is_event = isinstance(event := getattr(winner, "event", None), Said)
            return winner.key, self.heard(event) if is_event else None

        real = {
            name: Said.where(topic=each) if isinstance(each, str) else each.real
            for name, each in branches.items()
        }
        topics = [each if isinstance(each, str) else each.topic for each in branches.values()]
        spawned = [each.step for each in branches.values() if getattr(each, "step", None)]
        made = self.real.wait_for_any(key, timeout=timeout, **real)
        return Call(self, f"race {key}", made, won, spawned, [*filter(None, topics)], timeout)

    def listen(self):
        made = self.real.listen("box", Said.where(topic=MAIL))
        return Call(self, "listen", made, lambda real: Handle(self, real, MAIL), seconds=0)

    def subscribe(self, key, topic):
        made = self.real.subscribe(key, Said.where(topic=topic))
        return Call(self, f"subscribe {key}", made, lambda x: Handle(self, x, topic), seconds=0)

    def now(self, key):
        return Call(self, f"now {key}", self.real.now(key), seconds=0)

    def emit(self, key):
        return Call(self, f"emit {key}", self.real.emit(key, Said(topic="a")), seconds=0)

    def patched(self, key):
        def check(applies):
            self.run.expect(applies, f"patched() is false under unchanged code: {key}")

        return Call(self, f"patched {key}", self.real.patched(key), check)

    @contextmanager
    def shield(self):
        with self.real.shield():
            token = _in_shield.set(True)
            try:
                yield
            finally:
                _in_shield.reset(token)

    def saw(self, value):
        self.note(Seen(self.caller(), "sees", value))

    # For its calls.

    def note(self, seen):
        """What the body does while it is unwound counts for nothing."""
        if counts := not self.run.replay.stopped:
            self.seen.append(seen)
        return counts

    def caller(self):
        frame = sys._getframe()
        while frame.f_code.co_filename != FILE:
            frame = frame.f_back
        task = self._tasks.setdefault(asyncio.current_task(), len(self._tasks))
        return f"line {frame.f_lineno} in task {task}"

    def heard(self, event):
        if event.topic == MAIL:
            self.mail.append(event.number)
        return f"{event.topic} {event.number}"

    def result_of(self, step, value):
        self.expect_stored(step)
        self.run.expect(value == step.caller, f"a step brought another's result: {step}, {value}")
        return value

    def expect_stored(self, step):
        is_stored = step.address in self.run.world.ledger.stored
        self.run.expect(is_stored, f"the body got an outcome that is not stored: {step.address}")

    def _step(self, key, function):
        self._uses[key] += 1
        step = Step((key, self._uses[key]), function, self.caller())
        return step, self.real.using(**steps.OPTIONS.get(function, {}))
