"""Writes the source of an async body from a seed. Its `ctx` is an `observed.Context`.

No body can deadlock: a lock is never taken twice, and each semaphore and queue has one user.
"""

import random
from itertools import count
from textwrap import indent
from typing import NamedTuple

TOPICS = ("a", "b")

# How often each statement is chosen, unless the seed leaves it out or favours it.
SIMPLE = {
    "step": 10,
    "sleep": 2,
    "event": 2,
    "mail": 3,
    "race": 3,
    "subscription": 1,
    "record": 1,
    "give_way": 1,
    "use_handle": 6,
    "gather_calls": 2,
}
COMPOUND = {
    "gather": 4,
    "group": 4,
    "first_completed": 4,
    "as_completed": 2,
    "semaphore": 2,
    "lock": 2,
    "queue": 2,
    "repeat": 1,
    "background": 3,
    "spawn": 4,
    "shield": 2,
    "compensate": 2,
    "clean_up": 1,
}


class Scope(NamedTuple):
    # About how many calls may be made here.
    size: int
    handles: tuple[str, ...] = ()
    has_lock: bool = False

    def share(self, parts):
        return self._replace(size=max(self.size // parts, 1))


def generate(seed):
    return Writer(random.Random(f"body {seed}")).body()


def under(head, block):
    return f"{head}\n{indent(block, '    ')}"


def lines(*statements):
    return "\n".join(filter(None, statements))


class Writer:
    def __init__(self, chance):
        self.chance = chance
        self.numbers = count(1)
        # A body that has much of a few things finds more than one with a little of everything.
        self.weights = {
            name: weight * chance.choice([0.02, 1, 1, 3])
            for name, weight in (SIMPLE | COMPOUND).items()
        }
        self.breaks = chance.choice([0, 0.15, 0.3])
        self.shares_keys = chance.choice([0.2, 0.9])

    def body(self):
        scope = Scope(self.chance.choice([4, 8, 12, 18]))
        block = lines(
            "box, lock = await ctx.listen(), asyncio.Lock()",
            self.choose(COMPOUND, scope),
            self.choose(SIMPLE, scope.share(4)),
            # An event that was lost shows as a gap before this one.
            "await box.wait()",
        )
        return under("async def body(ctx):", block)

    def block(self, scope):
        parts = self.chance.choice([1, 2]) if scope.size > 1 else 1
        scope = scope.share(parts)
        is_large = scope.size > self.chance.choice([1, 2])
        return lines(*(self.choose(COMPOUND if is_large else SIMPLE, scope) for _ in range(parts)))

    def choose(self, names, scope):
        (name,) = self.chance.choices(list(names), [self.weights[name] for name in names])
        return getattr(self, name)(scope)

    def one_of(self, *options):
        return self.chance.choice(options)

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def key(self, kind):
        return repr(kind if self.chance.random() < self.shares_keys else self.name(kind))

    def timeout(self):
        return self.one_of("None", "None", "0", "60", "120")

    def function(self, *more):
        if self.chance.random() < self.breaks:
            return self.one_of("broken", "abroken")
        return self.one_of("works", "works", "aworks", "aworks", "flaky", "aflaky", "atomic", *more)

    def coroutines(self, scope):
        """Definitions, and two or three calls of them."""
        many = self.one_of(2, 2, 3)
        names = [self.name("part") for _ in range(self.one_of(1, many, many))]
        definitions = [under(f"async def {x}():", self.block(scope.share(many))) for x in names]
        return lines(*definitions), [f"{names[n % len(names)]}()" for n in range(many)]

    def tasks(self, scope):
        (definitions, calls), name = self.coroutines(scope), self.name("tasks")
        return lines(definitions, f"{name} = as_tasks({', '.join(calls)})"), name

    # Simple statements

    def step(self, scope):
        return f"await {self.step_call()}"

    def step_call(self):
        return f"ctx.step({self.key('step')}, {self.function('fails', 'afails', 'aslow')})"

    def sleep(self, scope):
        return f"await ctx.sleep({self.key('sleep')}, {self.one_of(0, 60, 120)})"

    def event(self, scope):
        topic = self.one_of(*TOPICS)
        return f"await ctx.wait_for_event({self.key('event')}, {topic!r}, {self.timeout()})"

    def mail(self, scope):
        return f"await box.wait({self.timeout()})"

    def race(self, scope):
        branches = ["box=box", *(f"{x}={x!r}" for x in TOPICS)]
        chosen = self.chance.sample(branches, self.one_of(1, 2))
        chosen += [f"{x}={x}" for x in scope.handles if self.chance.random() < 0.7]
        return f"await ctx.wait_for_any({self.key('race')}, {self.timeout()}, {', '.join(chosen)})"

    def subscription(self, scope):
        subscribe = f"ctx.subscribe({self.key('subscribe')}, {self.one_of(*TOPICS)!r})"
        return f"await (await {subscribe}).wait({self.timeout()})"

    def record(self, scope):
        kind = self.one_of("now", "patched", "emit")
        return f"await ctx.{kind}({self.key(kind)})"

    def give_way(self, scope):
        return "await asyncio.sleep(0)"

    def use_handle(self, scope):
        if not scope.handles:
            return self.step(scope)
        handle = self.one_of(*scope.handles)
        return self.one_of(
            f"await {handle}.result({self.timeout()})", f"await {handle}.cancel()", self.race(scope)
        )

    def gather_calls(self, scope):
        other = self.choose(["step", "sleep", "mail"], scope).removeprefix("await ")
        return f"await asyncio.gather({self.step_call()}, {other})"

    # Compound statements

    def gather(self, scope):
        definitions, calls = self.coroutines(scope)
        option = self.one_of("", "", "", ", return_exceptions=True")
        return lines(definitions, f"await asyncio.gather({', '.join(calls)}{option})")

    def group(self, scope):
        (definitions, calls), name = self.coroutines(scope), self.name("group")
        block = lines(
            *(f"{name}.create_task({call})" for call in calls),
            self.one_of("", "", self.choose(SIMPLE, scope)),
        )
        group = under(f"async with asyncio.TaskGroup() as {name}:", block)
        caught = lines(under("try:", group), under("except* StepFailed:", "ctx.saw('failures')"))
        return lines(definitions, self.one_of(group, group, caught))

    def first_completed(self, scope):
        (made, tasks), rest = self.tasks(scope), self.name("rest")
        cancel = under(f"for task in {rest}:", "task.cancel()")
        wait = f"await asyncio.gather(*{rest}, return_exceptions=True)"
        return lines(
            made,
            f"done, {rest} = await asyncio.wait({tasks}, return_when=asyncio.FIRST_COMPLETED)",
            f"ctx.saw([task.get_name() for task in (*done, *{rest})])",
            under("for task in done:", "task.result()"),
            self.one_of(cancel, cancel, lines(cancel, wait), wait, ""),
        )

    def as_completed(self, scope):
        made, tasks = self.tasks(scope)
        block = lines("await next_one", self.one_of("ctx.saw('one more')", self.step(scope)))
        return lines(made, under(f"for next_one in asyncio.as_completed({tasks}):", block))

    def semaphore(self, scope):
        room, name = self.name("room"), self.name("limited")
        limited = under(f"async with {room}:", self.block(scope.share(3)))
        return lines(
            f"{room} = asyncio.Semaphore({self.one_of(1, 2)})",
            under(f"async def {name}({room}):", limited),
            f"await asyncio.gather(*[{name}({room}) for _ in range(3)])",
        )

    def lock(self, scope):
        if scope.has_lock:
            return self.block(scope)
        return under("async with lock:", self.block(scope._replace(has_lock=True)))

    def queue(self, scope):
        queue, consume, group = self.name("queue"), self.name("consume"), self.name("group")
        work = lines("ctx.saw(item)", self.block(scope.share(3)))
        hand_out = lines(
            under("for _ in range(2):", f"{group}.create_task({consume}({queue}))"),
            under("for item in (1, 2, 3, None, None):", f"await {queue}.put(item)"),
        )
        return lines(
            f"{queue} = asyncio.Queue({self.one_of(0, 1)})",
            under(f"async def {consume}(queue):", under("while item := await queue.get():", work)),
            under(f"async with asyncio.TaskGroup() as {group}:", hand_out),
        )

    def repeat(self, scope):
        return under("for _ in range(2):", self.block(scope.share(2)))

    def background(self, scope):
        name, task = self.name("aside"), self.name("task")
        cancel = f"{task}.cancel()"
        return lines(
            under(f"async def {name}():", self.block(scope.share(2))),
            f"{task} = asyncio.create_task({name}())",
            self.block(scope.share(2)),
            self.one_of(
                cancel, lines(cancel, f"await asyncio.wait([{task}])"), f"await {task}", ""
            ),
        )

    def spawn(self, scope):
        handle = self.name("handle")
        inner = scope._replace(size=max(scope.size - 2, 1), handles=(*scope.handles, handle))
        return lines(
            f"{handle} = await ctx.spawn({self.key('step')}, {self.function()})",
            self.block(inner),
            self.one_of("", self.use_handle(inner), f"await {handle}.result()"),
        )

    def shield(self, scope):
        return under("with ctx.shield():", self.block(scope))

    def compensate(self, scope):
        caught = self.one_of("Cancelled", "Cancelled", "asyncio.CancelledError")
        undo = lines(self.block(scope.share(4)), self.one_of("raise", "raise", "raise", ""))
        return lines(under("try:", self.block(scope)), under(f"except {caught}:", undo))

    def clean_up(self, scope):
        return lines(under("try:", self.block(scope)), under("finally:", self.step(scope)))
