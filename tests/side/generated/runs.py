"""One run of a body, in which nothing happens until it is told to.

It stands in for a worker's threads. `moves` lists what they could do next, and each has ended by
the time it returns, so the order of the moves is all there is to a run.
"""

import asyncio
import threading
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from functools import partial

from django.db import connections

from durable_tasks import current_step
from durable_tasks.protocol.commands import EndRun, Reply
from durable_tasks.replay.driver import Driver
from durable_tasks.replay.run import Run
from durable_tasks.replay.side.host import Host
from durable_tasks.states import Cancellation
from durable_tasks.storage.runs import commit, news

current_run = ContextVar("current_run")

# An alarm that is this near, in seconds, may ring without the clock being moved.
SOON = 0.6


class Stepper(threading.Thread):
    """A thread that runs only while the test's waits for it, and shares its connection."""

    def __init__(self, job):
        super().__init__(daemon=True)
        self._job, self._connection = job, connections["default"]
        self._may_go, self._has_stopped = threading.Semaphore(0), threading.Semaphore(0)

    def run(self):
        connections["default"] = self._connection
        try:
            self._job()
        finally:
            self._has_stopped.release()

    def go_on(self):
        self._may_go.release() if self.ident else self.start()
        self._has_stopped.acquire()

    def hold(self):
        self._has_stopped.release()
        self._may_go.acquire()


class AtOnce(Executor):
    def submit(self, fn, /, *args):
        future = Future()
        Stepper(lambda: future.set_result(fn(*args))).go_on()
        return future


class SeededRun(Driver, Host):
    def __init__(self, world, claim):
        super().__init__(claim, [])
        self.world, self.expect = world, world.expect
        # The body's `observed.Context`, and the command with which the run ends.
        self.ctx = self.end = None
        self.is_woken = self.may_have_news = self.has_claim = True
        self.has_returned = self.is_dead = self.was_replayed = False
        self._posted, self._replies, self._queued, self._alarms = [], [], [], []
        # By the address and number of each attempt that is under way: what lets it end.
        self._held = {}
        self._begun = set()
        self._heard = None
        token = current_run.set(self)
        self._run = Run(self)
        current_run.reset(token)

    def moves(self):
        """By kind."""
        soon = self.world.monotonic + SOON
        return {
            "turn": [self.take_turn] * (self.is_woken and not self.has_returned),
            "commit": [partial(self._commit, each) for each in self._posted],
            "commit all": [partial(self._commit, *self._posted)] * (len(self._posted) > 1),
            "reply": [partial(self._reply, each) for each in self._replies],
            "begin": [partial(self._begin, job) for job in self._queued],
            "end": [partial(self._let_end, attempt) for attempt in self._held],
            "ring": [partial(self._ring, each) for each in self._alarms if each[0] <= soon],
            "hear": [self._hear] * self.may_have_news,
        }

    @property
    def is_over(self):
        return self.has_returned and not self._posted

    def take_turn(self):
        self.is_woken = False
        self.has_returned = self._run.take_turn()

    def begin_attempts(self):
        while self._queued:
            self._begin(self._queued[0])

    def kill(self):
        """As when its process dies: no more of it is stored. It leaves no thread or task behind."""
        self.is_dead = self.claim.is_lost = self.replay.stopped = True
        if self.side:
            self.side.abandon()
        if not self.has_returned:
            self.take_turn()
        while self._held:
            self._held.popitem()[1]()

    def is_held(self, step):
        return any(address == step.address for address, _ in self._held)

    def ended_attempts(self):
        """Once it is over, none may be left running."""
        return self._begun if self.is_over else self._begun - set(self._held)

    # For the steps.

    def note_attempt(self):
        step = current_step()
        attempt = (step.key, step._address.occurrence), step.attempt
        self.world.log.append(f"attempt {step.attempt} of {attempt[0]} begins")
        is_stored = self.world.ledger.has_stored(*attempt)
        self.expect(not is_stored, f"a step ran again after it was stored: {attempt}")
        self.expect(attempt not in self._held, f"an attempt runs twice at once: {attempt}")
        self._begun.add(attempt)
        return attempt

    def hold_thread(self):
        thread = threading.current_thread()
        self._held[self.note_attempt()] = thread.go_on
        thread.hold()

    async def hold_task(self):
        attempt, may_end = self.note_attempt(), asyncio.Event()
        self._held[attempt] = may_end.set
        try:
            await may_end.wait()
        finally:
            self._held.pop(attempt, None)

    # As a driver.

    def execute(self, command):
        return Reply.FENCED if self.is_dead else self._store([command])[0]

    def execute_with(self, work):
        made = []
        reply = super().execute_with(lambda: made.append(work()) or made[0])
        self.world.note_commit(made[0], reply)
        return reply

    def end_run(self, end):
        self.end = end
        self.post(end, lambda reply: None)

    def make_host(self):
        return self

    def arguments_changed(self, call, record):
        self.expect(False, f"a replay gave a key to another call: {call.address}")

    # As a host.

    def post(self, command, on_reply):
        self._posted.append((command, on_reply))

    def on_a_thread(self, job):
        self._queued.append(job)

    def errands(self, around):
        return AtOnce()

    def call_later(self, seconds, job):
        self._alarms.append((self.world.monotonic + seconds, job))

    def wake(self):
        self.is_woken = True

    def idle(self):
        raise AssertionError("an async body never blocks its thread")

    # The moves.

    def _commit(self, *posted):
        self._posted = [each for each in self._posted if each not in posted]
        replies = self._store([command for command, _ in posted])
        for (command, on_reply), reply in zip(posted, replies, strict=True):
            self._replies.append((command, on_reply, reply))

    def _store(self, commands):
        replies = commit.commit(commands)
        for command, reply in zip(commands, replies, strict=True):
            self.world.note_commit(command, reply)
            self.has_claim &= not (isinstance(command, EndRun) or reply is Reply.SUSPENDED)
        return replies

    def _reply(self, entry):
        self._replies.remove(entry)
        _, on_reply, reply = entry
        on_reply(reply)

    def _begin(self, job):
        self._queued.remove(job)
        Stepper(job).go_on()

    def _let_end(self, attempt):
        self._held.pop(attempt)()

    def _ring(self, alarm):
        self._alarms.remove(alarm)
        alarm[1]()

    def _hear(self):
        """What a worker's watcher does."""
        claim, self.may_have_news = self.claim, False
        heard = news.read(self.world.worker, of_all=False).get((claim.execution_id, claim.token))
        if heard and heard != self._heard and self.side:
            self._heard = heard
            if heard.is_asked_to_cancel and claim.cancellation is None:
                claim.cancellation = Cancellation.REQUESTED
            self.side.hear_news()
