"""Takes one execution of a generated body to its end, by moves that a seed picks.

A body's result depends on the order of its outcomes, so "the same" cannot mean one fixed value. It
means that nothing which the body has seen is ever taken back: each replay sees all that an earlier
run saw, in the same order, and a replay of the whole history ends as the last run did.

After every record, a savepoint tries what a crash there would lead to, and the run then goes on
with all that it has in flight. Some crashes are for good as well: for some seeds, all.
"""

import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

from django.db import connections, transaction

from durable_tasks import RetryRefused, Status, emit
from durable_tasks.models import Execution, Step, Subscription
from durable_tasks.protocol.commands import Emit, Finish, HandBack
from durable_tasks.protocol.parts import RetryPlan
from durable_tasks.replay import step_loop
from durable_tasks.storage.runs import claims, commit
from durable_tasks.storage.upkeep import timers
from tests.side.generated import observed
from tests.side.generated.bodies import TOPICS
from tests.side.generated.ledger import Ledger, Violation
from tests.side.generated.observed import MAIL, Said
from tests.side.generated.runs import SeededRun, current_run
from tests.support.engine import by_hand
from tests.support.notes import notes

# Every duration in a body is a multiple of 60, so the real time that passes decides nothing.
TICK = 61
# These read `World.monotonic` in place of the process's clock.
ON_ITS_CLOCK = ("durable_tasks.replay.", "durable_tasks.storage.runs.")
MAX_MOVES = 5_000
# Events and minutes that may pass with no effect before the execution counts as stuck.
PATIENCE = 150
ENDS = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)
KINDS = ("turn", "commit", "commit all", "reply", "begin", "end", "ring", "hear", "dispatch")


async def play(ctx):
    """The body of the task."""
    run = current_run.get()
    run.ctx = observed.Context(ctx, run)
    await run.world.body(run.ctx)
    run.world.has_returned = True
    return [str(each) for each in run.ctx.seen]


class World:
    def __init__(self, task, source, seed):
        self.task, self.source, self.seed = task, source, seed
        self.body = observed.load(source)
        self.chance = chance = random.Random(f"order {seed}")
        self.weights = {kind: chance.choice([0.1, 1, 1, 5]) for kind in KINDS}
        self.crash_rate = chance.choice([0, 0.05, 0.2, 1])
        self.outside_rate = chance.choice([0.01, 0.05, 0.15])
        # After how many records.
        self.cancel_after = chance.choice([None, None, chance.randint(2, 8), chance.randint(2, 16)])
        self.counts = Counter()
        self.ledger = Ledger()
        self.log, self.expect = self.ledger.log, self.ledger.expect
        self.run = None
        # The most that any run has seen, and what the last one waited for and got by mail.
        self.seen, self.waiting, self.mail = [], {}, []
        self.is_mended = self.was_cancelled = self.got_cancel = self.has_returned = False
        self.monotonic = 0.0
        self._may_claim, self._may_dispatch = True, False
        self._sent, self._ticks = Counter(), 0
        # By call: the ticks and the events that there had been when it was first found waiting.
        self._waits_since = {}
        self._redone = set()
        # Where in the log each event or minute since the last record is.
        self._in_vain = []
        self._loop = asyncio.new_event_loop()

    def play(self):
        with self._set_up():
            try:
                self._play()
            except Exception as error:
                raise Violation(self._report(error)) from error
        return self.counts

    def note_commit(self, command, reply):
        self.ledger.note_commit(command, reply)
        self._may_dispatch |= isinstance(command, Emit)

    @contextmanager
    def _set_up(self):
        connection = connections["default"]
        clock = SimpleNamespace(monotonic=lambda: self.monotonic)
        with ExitStack() as stack:
            stack.enter_context(undone())
            for name, module in list(sys.modules.items()):
                if name.startswith(ON_ITS_CLOCK) and getattr(module, "time", None) is time:
                    stack.enter_context(patch.object(module, "time", clock))
            stack.enter_context(patch.object(step_loop.shared, "loop", self._loop))
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
            stack.callback(by_hand.set_clock)
            stack.callback(self._loop.close)
            stack.callback(lambda: self.run and self._kill(self.run))
            self.worker, self.handle = by_hand.register_worker(self.task), self.task.start()
            yield

    def _play(self):
        for _ in range(MAX_MOVES):
            written = len(self.ledger.written)
            if not self._move():
                return self._check_the_end()
            self._run_async_steps()
            if self.run:
                self._look_at(self.run, has_new_record=len(self.ledger.written) > written)
            self.ledger.raise_problems()
        raise Violation("the execution never ends")

    # Moves

    def _move(self):
        """False once the execution has ended."""
        chance, run = self.chance, self.run
        # So that a claim is sometimes too old for a step to begin without asking.
        self.monotonic += 0.03 * (chance.random() < 0.1)
        moves = run.moves() if run else {"turn": [self._claim] * self._may_claim}
        moves["dispatch"] = [self._dispatch] * self._may_dispatch
        kinds = [kind for kind in moves if moves[kind]]
        if not kinds and not run and (status := self.handle.status()) in ENDS:
            return status is Status.FAILED and self._retry()
        if kinds in ([], ["end"]):
            self._check_that_nothing_is_overdue()
        may_cancel = self.cancel_after and self.counts["records"] >= self.cancel_after
        if may_cancel and chance.random() < 0.4:
            self._cancel()
        elif not kinds or chance.random() < self.outside_rate:
            self._happen()
        else:
            (kind,) = chance.choices(kinds, [self.weights[kind] for kind in kinds])
            if kind in ("turn", "reply", "hear", "dispatch"):
                self.log.append(kind)
            chance.choice(moves[kind])()
        return True

    def _happen(self):
        """Time passes or an event comes, mostly one that is waited for."""
        self._in_vain.append(len(self.log))
        if len(self._in_vain) > PATIENCE:
            del self.log[self._in_vain[0] :]
            raise Violation("the execution is stuck, whatever happens")
        awaited = [topic for call in self.waiting.values() for topic in call.topics]
        topic = self.chance.choice([None, None, self.chance.choice([MAIL, *TOPICS]), *awaited])
        # A body's first record is its mailbox, which is to get every event.
        if topic and self.counts["records"]:
            self._sent[topic] += 1
            self.log.append(f"the event {topic} {self._sent[topic]} is emitted")
            emit(Said(topic=topic, number=self._sent[topic]))
        else:
            self.log.append("a minute passes")
            self.monotonic += TICK
            # A run counts the time to a deadline from the reply that tells it.
            self._ticks += not (self.run and self.run.moves()["reply"])
            by_hand.pass_time(timedelta(seconds=TICK))
        self._may_dispatch = True

    def _cancel(self):
        self.log.append("the execution is cancelled")
        self.cancel_after, self.was_cancelled = None, self.handle.cancel()
        self._stir()

    def _dispatch(self):
        agenda = timers.agenda([self.task.name])
        if agenda.has_look_backs:
            by_hand.look_back()
        if agenda.has_events:
            by_hand.dispatch()
        timers.fire_all(agenda, [self.task.name])
        self._may_dispatch = agenda.has_look_backs or agenda.has_events
        self._stir()

    def _stir(self):
        self._may_claim = True
        if self.run:
            self.run.may_have_news = True

    def _claim(self):
        self._may_claim = False
        self.run = self._replay()

    def _retry(self):
        """False if it is refused. Only a broken step may have failed the execution."""
        error = Execution.objects.get(id=self.handle.id).error
        if self.has_returned and error.startswith('{"type":"StepFailed"'):
            # A task that the body left behind awaited it, so nobody has read the failure.
            return False
        if "PermanentError" not in error:
            raise Violation(f"the execution failed: {error}")
        first = next((n for n, each in enumerate(self.seen) if each.is_provisional), len(self.seen))
        try:
            self.handle.retry()
        except RetryRefused as refusal:
            went_on = any(each.what.startswith("calls") for each in self.seen[first:])
            self.expect(went_on, f"retry() wants force with no call after a failure: {refusal}")
            return False
        self.counts["retries"] += 1
        self._redone |= self.ledger.note_retry(self._steps("open"))
        self.is_mended = self._may_dispatch = self._may_claim = True
        if not self.was_cancelled and self.chance.random() < 0.3:
            self.cancel_after = self.counts["records"] + self.chance.randint(0, 2)
        del self.seen[first:]
        self.waiting, self._waits_since = {}, {}
        return True

    def _run_async_steps(self):
        while self._loop._ready:
            self._loop.call_soon(self._loop.stop)
            self._loop.run_forever()

    # Runs and crashes

    def _replay(self):
        """Claim the execution if it is ready, and have its body go through the history."""
        for claim in claims.claim(self.worker, claims.Scope([self.task.name]), 1).claims:
            self.log.append("claimed")
            run = SeededRun(self, claim)
            run.take_turn()
            change = first_change(self.seen, run.ctx.seen if run.ctx else [])
            self.expect(not change, f"a replay saw something else:\n{change}")
            return run
        return None

    def _look_at(self, run, has_new_record):
        if ctx := run.ctx:
            self.seen, self.waiting, self.mail = ctx.seen[:], ctx.waiting, ctx.mail
            self.got_cancel = ctx.got_cancel
            in_order = ctx.mail == list(range(1, len(ctx.mail) + 1))
            self.expect(in_order, f"an event was lost or came twice: {ctx.mail}")
        self.ledger.raise_problems()
        if has_new_record:
            self.counts["records"] += 1
            self._in_vain = []
        if run.is_over:
            self._check_that_attempts_are_stored(run)
            self._end_run()
        elif run.has_claim and isinstance(run.end, Finish) and not run.was_replayed:
            run.was_replayed = True
            self._try_a_crash(run)
        elif run.has_claim and has_new_record:
            if self.chance.random() < self.crash_rate:
                self._crash(run)
                self._end_run()
            else:
                self._try_a_crash(run)

    def _crash(self, run):
        self.log.append("CRASH")
        self.counts["crashes"] += 1
        commit.commit([HandBack(run.claim)])

    def _end_run(self):
        self._kill(self.run)
        self.run, self._may_claim = None, True

    def _kill(self, run):
        run.kill()
        self._run_async_steps()

    def _try_a_crash(self, run):
        with undone(), self.ledger.undone():
            self._crash(run)
            replay = self._replay()
            try:
                self._run_async_steps()
                if isinstance(run.end, Finish):
                    self._check_that_it_ends_alike(replay, run.end)
                replay.begin_attempts()
            finally:
                self._kill(replay)

    # Checks

    def _check_that_it_ends_alike(self, replay, end):
        while not replay.end:
            moves = replay.moves()
            if not (possible := moves["reply"] or moves["commit"] or moves["turn"]):
                break
            possible[0]()
        first, second = ending(end), ending(replay.end)
        self.expect(first == second, f"a replay ended otherwise: {first}, then {second}")

    def _check_that_attempts_are_stored(self, run):
        if run.replay.stopped and run.replay.owes_cancel:
            # A cancel stops the spawned steps of a body that has failed, and stores nothing.
            return
        for attempt in run.ended_attempts():
            self.expect(self.ledger.has_stored(*attempt), f"an attempt was dropped: {attempt}")

    def _check_that_nothing_is_overdue(self):
        """For when only steps are running, if anything is."""
        if self.run:
            self._check_that_attempts_are_stored(self.run)
            # A body that has failed, and a cancel, both wait for the running steps.
            if self.run.replay.stopped or self.run.replay.owes_cancel:
                return
        if self._redone - set(self.ledger.stored):
            # Such a step keeps its place, so later outcomes wait for it.
            return
        for call in self.waiting.values():
            ticks, sent = self._waits_since.setdefault(call.number, (self._ticks, +self._sent))
            is_due = (
                (call.seconds is not None and call.seconds <= (self._ticks - ticks) * TICK)
                or any(self._sent[topic] > sent[topic] for topic in call.topics if topic != MAIL)
                or (MAIL in call.topics and self._sent[MAIL] > len(self.mail))
                or any(step.address in self.ledger.stored for step in call.steps)
                or (self.was_cancelled and not self.got_cancel and not call.is_shielded)
            )
            self.expect(not is_due, f"a call still waits: {call.name} at {call.caller}")

    def _check_the_end(self):
        status = self.handle.status()
        self.counts[str(status)] += 1
        is_once = Counter(notes()) <= Counter(map(str, self._steps("succeeded")))
        self.expect(is_once, f"an atomic step wrote more than it stored: {notes()}")
        if status is not Status.FAILED:
            left = [*Step.objects.filter(status="open"), *Subscription.objects.all()]
            self.expect(not left, f"something stays open: {left}")
        if self.got_cancel or status is Status.CANCELLED:
            is_right = self.was_cancelled and status is not Status.SUCCEEDED
            self.expect(is_right, f"it ended as {status}")
        self.ledger.raise_problems()

    def _steps(self, status):
        return Step.objects.filter(kind="step", status=status).values_list("key", "occurrence")

    def _report(self, error):
        lines = enumerate(self.source.splitlines(), 1)
        return "\n\n".join(
            [
                f"{error}\nTo run this seed alone: GENERATED_SEEDS={self.seed}",
                "\n".join(f"{number:3} {line}" for number, line in lines),
                "\n  ".join(["The body last saw:", *map(str, self.seen[-60:])]),
                "\n  ".join(["The last moves:", *self.log[-80:]]),
            ]
        )


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def ending(end):
    if not isinstance(end, Finish):
        return end and type(end).__name__
    plan = RetryPlan.inside(end.error)
    return str(end.status), end.result, plan and plan.reopen


def first_change(before, after):
    for first, then in zip(before, [*after, "nothing more"], strict=False):
        if first != then:
            return f"  first: {first}\n  then:  {then}"
    return None
