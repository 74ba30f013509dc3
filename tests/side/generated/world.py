"""Takes one execution of a generated body to its end, by moves that a seed picks.

A body's result depends on the order of its outcomes, so "the same" cannot mean one fixed value. It
means that nothing which the body has seen is ever taken back: each replay sees all that an earlier
run saw, in the same order, and a replay of the whole history ends as the last run did.

After every record, a savepoint tries what a crash there would lead to, and the run then goes on
with all that it has in flight. Some crashes are for good as well: for some seeds, all.
"""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from unittest.mock import patch

from django.db import connections, transaction

from durable_tasks import RetryRefused, Status, emit
from durable_tasks.models import Execution, Step, Subscription
from durable_tasks.protocol.commands import Emit, Finish, HandBack, Look
from durable_tasks.protocol.parts import RetryPlan
from durable_tasks.protocol.records import ListenRecord, Record, StepRecord
from durable_tasks.replay import step_loop
from durable_tasks.storage.runs import claims, commit
from durable_tasks.storage.upkeep import timers
from tests.side.generated import observed
from tests.side.generated.bodies import TOPICS
from tests.side.generated.observed import MAIL, Said
from tests.side.generated.runs import SeededRun, current_run
from tests.support.engine import by_hand
from tests.support.notes import notes

# Every duration in a body is a multiple of 60, so the real time that passes decides nothing.
TICK = 61
MAX_MOVES = 3_000
KINDS = ("turn", "commit", "commit all", "reply", "begin", "end", "ring", "hear", "dispatch")


class Violation(AssertionError):
    pass


async def play(ctx):
    """The body of the task."""
    run = current_run.get()
    run.ctx = observed.Context(ctx, run)
    await run.world.body(run.ctx)
    return [str(each) for each in run.ctx.seen]


class World:
    def __init__(self, task, source, seed):
        self.task, self.source, self.seed = task, source, seed
        self.body = observed.load(source)
        self.chance = chance = random.Random(f"order {seed}")
        self.weights = {kind: chance.choice([0.1, 1, 1, 5]) for kind in KINDS}
        self.crash_rate = chance.choice([0, 0.05, 0.2, 1])
        self.outside_rate = chance.choice([0.01, 0.05, 0.15])
        self.cancel_after = chance.choice([None, None, chance.randint(2, 8), chance.randint(5, 20)])
        self.counts = Counter()
        self.log, self.problems = [], []
        self.run = None
        # The most that any run has seen, and the calls in which the last one waited.
        self.seen, self.waiting, self.mail = [], {}, []
        # By address: the steps that have their outcome, and the last stored attempt of each step.
        self.stored, self.attempts = {}, {}
        self.is_mended = self.was_cancelled = self.got_cancel = False
        self._is_listening = self._has_new_record = self._may_dispatch = False
        self._may_claim = True
        self._sent, self._ticks, self._monotonic = Counter(), 0, 0.0
        self._waits_since, self._written, self._redone = {}, frozenset(), set()
        self._loop = asyncio.new_event_loop()

    def play(self):
        with self._set_up():
            try:
                self._play()
            except Exception as error:
                raise Violation(self._report(error)) from error
        return self.counts

    def expect(self, holds, problem):
        """It does not raise, since the body or the engine could catch that."""
        if not holds:
            self.problems.append(problem)

    def note_attempt(self, address, number):
        self.log.append(f"attempt {number} of {address} begins")
        is_new = address not in self.stored and number > self.attempts.get(address, 0)
        self.expect(is_new, f"a step ran again after it was stored: {address}")

    def note_commit(self, command, reply):
        about = command.waits if isinstance(command, Look) else [command]
        addresses = [tuple(each.address) for each in about if hasattr(each, "address")]
        where, is_record = " ".join(map(str, addresses)), isinstance(reply, Record)
        answer = f"{reply.status}, turn {reply.turn}" if is_record else reply.name
        self.log.append(f"{type(command).__name__} {where}: {answer}")
        if is_record or isinstance(command, Look):
            # Only what is new counts, or a crash after each record would allow no progress.
            state = (reply.status, reply.attempts) if is_record else ("open", 0)
            written = {(self.counts["retries"], address, *state) for address in addresses}
            self._has_new_record |= not written <= self._written
            self._written |= written
        self._may_dispatch |= isinstance(command, Emit)
        self._is_listening |= isinstance(reply, ListenRecord)
        if isinstance(reply, StepRecord):
            address = command.address.key, command.address.occurrence
            self.attempts[address] = reply.attempts
            if not reply.is_open:
                self.stored[address] = reply

    @contextmanager
    def _set_up(self):
        connection = connections["default"]
        with ExitStack() as stack:
            stack.enter_context(undone())
            stack.enter_context(patch("time.monotonic", lambda: self._monotonic))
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
            if not self._move():
                return self._check_the_end()
            self._run_async_steps()
            if self.run:
                self._look_at(self.run)
            self._raise_problems()
        raise Violation("the execution never ends")

    def _raise_problems(self):
        if self.problems:
            raise Violation(self.problems[0])

    # Moves

    def _move(self):
        """False once the execution has ended."""
        chance, run = self.chance, self.run
        # So that a claim is sometimes too old for a step to begin without asking.
        self._monotonic += 0.03 * (chance.random() < 0.1)
        moves = run.moves() if run else {"turn": [self._claim] * self._may_claim}
        moves["dispatch"] = [self._dispatch] * self._may_dispatch
        kinds = [kind for kind in moves if moves[kind]]
        if not kinds and not run and (status := self.handle.status()) is not Status.WAITING:
            if status is Status.FAILED:
                return self._retry()
            if status in (Status.SUCCEEDED, Status.CANCELLED):
                return False
        if kinds in ([], ["end"]):
            self._check_that_nothing_is_overdue()
        if self.cancel_after and self.counts["records"] >= self.cancel_after > 10 * chance.random():
            self._cancel()
        elif not kinds or chance.random() < self.outside_rate:
            self._happen()
        else:
            (kind,) = chance.choices(kinds, [self.weights[kind] for kind in kinds])
            if kind in ("turn", "reply", "hear"):
                self.log.append(kind)
            chance.choice(moves[kind])()
        return True

    def _happen(self):
        """Time passes or an event comes, mostly one that is waited for."""
        awaited = [topic for call in self.waiting.values() for topic in call.topics]
        topic = self.chance.choice([None, None, self.chance.choice([MAIL, *TOPICS]), *awaited])
        if topic and self._is_listening:
            self._sent[topic] += 1
            self.log.append(f"the event {topic} {self._sent[topic]} is emitted")
            emit(Said(topic=topic, number=self._sent[topic]))
        else:
            self.log.append("a minute passes")
            self._ticks, self._monotonic = self._ticks + 1, self._monotonic + TICK
            by_hand.pass_time(timedelta(seconds=TICK))
        self._may_dispatch = True

    def _cancel(self):
        self.log.append("the execution is cancelled")
        self.cancel_after, self.was_cancelled = None, self.handle.cancel()
        self._stir()

    def _dispatch(self):
        self.log.append("dispatch")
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
        self.expect("PermanentError" in error, f"the execution failed: {error}")
        self.expect(not self.is_mended or self.counts["retries"] < 9, "retries do not mend it")
        self._raise_problems()
        first = next((n for n, each in enumerate(self.seen) if each.is_provisional), len(self.seen))
        try:
            self.handle.retry()
        except RetryRefused as refusal:
            went_on = any(each.what.startswith("calls") for each in self.seen[first:])
            self.expect(went_on, f"retry() wants force with no call after a failure: {refusal}")
            return False
        self.log.append("retry()")
        self.counts["retries"] += 1
        self.is_mended = self._may_dispatch = self._may_claim = True
        del self.seen[first:]
        self.waiting, self._waits_since = {}, {}
        for address in self._steps(status="open").values_list("key", "occurrence"):
            self.attempts.pop(address, None)
            if record := self.stored.pop(address, None):
                self.expect(record.result is None, f"retry() took back a result: {address}")
                self._redone |= {address} if record.has_failed else set()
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
            seen = run.ctx.seen if run.ctx else []
            if seen[: len(self.seen)] != self.seen:
                self.problems.append(
                    f"a replay saw something else:\n{differences(self.seen, seen)}"
                )
            return run
        return None

    def _look_at(self, run):
        if ctx := run.ctx:
            self.seen, self.waiting, self.mail = ctx.seen[:], ctx.waiting, ctx.mail
            self.got_cancel = ctx.got_cancel
            in_order = ctx.mail == list(range(1, len(ctx.mail) + 1))
            self.expect(in_order, f"an event was lost or came twice: {ctx.mail}")
        self._raise_problems()
        has_new_record, self._has_new_record = self._has_new_record, False
        if run.is_over:
            self._end_run()
        elif run.has_claim and isinstance(run.end, Finish) and not run.was_replayed:
            run.was_replayed = True
            self._try_a_crash(run)
        elif run.has_claim and has_new_record:
            self.counts["records"] += 1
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
        length = len(self.log)
        before = dict(self.stored), dict(self.attempts), self._written, self._may_dispatch
        with undone():
            self._crash(run)
            replay = self._replay()
            try:
                self._run_async_steps()
                if isinstance(run.end, Finish):
                    self._check_that_it_ends_alike(replay, run.end)
                replay.begin_attempts()
            finally:
                self._kill(replay)
        self._raise_problems()
        self.stored, self.attempts, self._written, self._may_dispatch = before
        self._has_new_record = False
        del self.log[length:]

    # Checks

    def _check_that_it_ends_alike(self, replay, end):
        while not replay.end:
            moves = replay.moves()
            if not (possible := moves["reply"] or moves["commit"] or moves["turn"]):
                break
            possible[0]()
        first, second = ending(end), ending(replay.end)
        self.expect(first == second, f"a replay ended otherwise: {first}, then {second}")

    def _check_that_nothing_is_overdue(self):
        """For when only steps are running, if anything is."""
        if self.was_cancelled and not self.got_cancel and self.run:
            return
        if self._redone - set(self.stored):
            # Such a step keeps its place, so later outcomes wait for it.
            return
        for call in self.waiting.values():
            ticks, sent = self._waits_since.setdefault(call.number, (self._ticks, +self._sent))
            is_due = (
                (call.seconds is not None and call.seconds <= (self._ticks - ticks) * TICK)
                or any(self._sent[topic] > sent[topic] for topic in call.topics if topic != MAIL)
                or (MAIL in call.topics and self._sent[MAIL] > len(self.mail))
                or any(step.address in self.stored for step in call.steps)
                or (self.was_cancelled and not self.got_cancel and not call.is_shielded)
            )
            self.expect(not is_due, f"a call still waits: {call.name} at {call.caller}")

    def _check_the_end(self):
        status = self.handle.status()
        self.counts[str(status)] += 1
        rows = self._steps(kind="step", status="succeeded").values_list("key", "occurrence")
        results = Counter(self.stored[address].value() for address in rows)
        self.expect(Counter(notes()) <= results, "an atomic step wrote more than it stored")
        if status is not Status.FAILED:
            left = [*self._steps(status="open"), *Subscription.objects.all()]
            self.expect(not left, f"something stays open: {left}")
        if self.got_cancel or status is Status.CANCELLED:
            is_right = self.was_cancelled and status is not Status.SUCCEEDED
            self.expect(is_right, f"it ended as {status}")
        self._raise_problems()

    def _steps(self, **conditions):
        return Step.objects.filter(execution_id=self.handle.id, **conditions)

    def _report(self, error):
        lines = enumerate(self.source.splitlines(), 1)
        return "\n\n".join(
            [
                f"{error}\nSeed {self.seed}. To run it alone: GENERATED_SEEDS={self.seed}",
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


def differences(before, after):
    same = 0
    while same < len(after) and before[same] == after[same]:
        same += 1
    now = after[same] if same < len(after) else "nothing more"
    return f"  first: {before[same]}\n  then:  {now}"
