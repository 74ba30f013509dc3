"""The documented rules of waiting, with no database, no dispatch and no replay.

There is one list of events. A subscription is a view of it, and an execution is a generator
that yields whenever it cannot go on.
"""

from dataclasses import dataclass
from itertools import count

from tests.model.scripts import Close, Fail, Filter, Open, Pause, Wait


class World:
    def __init__(self):
        self.hour = 0
        self.events = []
        self._ticks = count()
        self._dedupe_keys = set()

    def time(self, hours_ahead=0):
        """The hour, then a tick: the real clock also creeps on between any two calls."""
        return self.hour + hours_ahead, next(self._ticks)

    def emit(self, topic, number, dedupe_key):
        if dedupe_key is None or dedupe_key not in self._dedupe_keys:
            self.events.append((self.time(), topic, number))
        self._dedupe_keys.add(dedupe_key)


@dataclass(eq=False)
class Listener:
    world: World
    topics: tuple[int, ...]
    since: tuple[int, int]
    is_mailbox: bool = False
    taken: int = 0
    closed: bool = False

    def arrival(self):
        matches = [
            (at, number)
            for at, topic, number in self.world.events
            if topic in self.topics and at >= self.since
        ]
        return matches[self.taken] if self.taken < len(matches) else None

    def listens(self):
        return not self.closed and (self.is_mailbox or not self.arrival())


@dataclass(eq=False)
class Timer:
    world: World
    at: tuple[int, int]
    closed = False

    def arrival(self):
        return (self.at, None) if self.at < self.world.time() else None

    def listens(self):
        return False


@dataclass(eq=False)
class Child:
    due: tuple[int, int]
    ended: tuple[int, int] | None = None
    closed = False

    def arrival(self):
        return self.ended and (self.ended, None)

    def listens(self):
        return not self.ended


class _Cancelled(Exception):
    pass


class Execution:
    def __init__(self, world, script):
        self.status = "pending"
        self.outcomes = []
        self._world = world
        self._created_at = world.time()
        self._handles = {}
        self._inline = []
        self._children = []
        self._timed_out = []
        self._has_run = False
        self._cancellation = None
        self._body = self._play(script)

    def subscriptions(self):
        if self.status in ("succeeded", "cancelled"):
            return 0
        branches = [*self._handles.values(), *self._inline]
        dropped = self._timed_out if self.status == "failed" else []
        return sum(b.listens() and b not in dropped for b in branches)

    def cancel(self, force):
        if self.status in ("succeeded", "cancelled"):
            return False
        if force or not self._has_run or self.status == "failed":
            self.status = "cancelled"
        else:
            self._cancellation = self._cancellation or "requested"
        return True

    def retry(self):
        self.status, self._timed_out = "pending", []

    def run(self):
        cancels = self._cancellation == "requested"
        for child in self._children:
            if not child.ended and (cancels or child.due < self._world.time()):
                child.ended = self._world.time()
        if self.status not in ("pending", "waiting"):
            return
        self._has_run = True
        if cancels:
            self._cancellation = "delivered"
        self.status = self._body.throw(_Cancelled) if cancels else next(self._body)

    def _play(self, script):
        try:
            for _ in range(script.rounds):
                self._handles = {
                    position: handle
                    for position, handle in self._handles.items()
                    if getattr(handle, "is_mailbox", False) and not handle.closed
                }
                for position, instruction in enumerate(script.instructions):
                    yield from self._follow(position, instruction)
            yield "succeeded"
        except _Cancelled:
            self._inline = []
            self.outcomes.append("cancelled")
            yield from self._pause("waiting")
            yield "cancelled"

    def _follow(self, position, instruction):
        match instruction:
            case Open("timer", hours=hours):
                self._handles[position] = Timer(self._world, self._world.time(hours))
            case Open("child", hours=hours):
                self._handles[position] = child = Child(self._world.time(hours))
                self._children.append(child)
            case Open(kind, filter_):
                self._handles.setdefault(position, self._listener(filter_, kind == "listen"))
            case Close(mailbox):
                self._handles[mailbox].closed = True
            case Pause(kind):
                yield from self._pause("waiting" if kind == "sleep" else "pending")
            case Fail():
                yield "failed"
            case Wait():
                outcome = yield from self._wait(instruction)
                self.outcomes.append(outcome)

    def _listener(self, spec, is_mailbox=False):
        since = self._created_at if spec.since == "start" else self._world.time(-(spec.since or 0))
        return Listener(self._world, spec.topics, since, is_mailbox)

    def _pause(self, status):
        until = self._world.time(1)
        while self._world.time() < until:
            yield status

    def _wait(self, wait):
        branches = [
            self._listener(b) if isinstance(b, Filter) else self._handles[b] for b in wait.branches
        ]
        if any(branch.closed for branch in branches):
            return "closed"
        self._inline = [
            branch
            for branch, spec in zip(branches, wait.branches, strict=True)
            if isinstance(spec, Filter)
        ]
        single_use = [b for b in branches if isinstance(b, Listener) and not b.is_mailbox]
        while True:
            winners = yield from self._first_arrivals(branches, wait)
            if len(winners) == wait.needed or wait.catches_timeout:
                break
            # After a retry it is the same wait, with all that came meanwhile and a new timeout.
            self._timed_out = single_use
            yield "failed"

        self._inline = []
        for n, branch in enumerate(branches):
            if isinstance(branch, Listener) and branch.is_mailbox:
                branch.taken += n in dict(winners)
            elif isinstance(branch, Listener):
                branch.closed = n not in dict(winners)
        return "received" if len(winners) == wait.needed else "timed out", winners

    def _first_arrivals(self, branches, wait):
        deadline = None if wait.timeout is None else self._world.time(wait.timeout)
        while True:
            arrived = sorted(
                (arrival[0], n, arrival[1])
                for n, branch in enumerate(branches)
                if (arrival := branch.arrival()) and (deadline is None or arrival[0] <= deadline)
            )
            if len(arrived) >= wait.needed or (deadline and deadline < self._world.time()):
                return [(n, number) for _, n, number in arrived[: wait.needed]]
            yield "waiting"
