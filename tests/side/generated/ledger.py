"""What one execution has stored, what went wrong, and the moves that led there."""

from contextlib import contextmanager

from durable_tasks.protocol.commands import Look
from durable_tasks.protocol.records import Record, StepRecord


class Violation(AssertionError):
    pass


class Ledger:
    def __init__(self):
        self.log, self._problems = [], []
        # By address: the steps that have their outcome, and the last stored attempt of each step.
        self.stored, self._attempts = {}, {}
        # Each state of each record. Writing one again is no progress.
        self.written = set()

    def expect(self, holds, problem):
        """It does not raise, since the body or the engine could catch that."""
        if not holds:
            self._problems.append(problem)

    def raise_problems(self):
        if self._problems:
            raise Violation(self._problems[0])

    def has_stored(self, address, attempt):
        return address in self.stored or attempt <= self._attempts.get(address, 0)

    def note_commit(self, command, reply):
        about = command.waits if isinstance(command, Look) else [command]
        addresses = [tuple(each.address) for each in about if hasattr(each, "address")]
        is_record = isinstance(reply, Record)
        answer = f"{reply.status}, turn {reply.turn}" if is_record else reply.name
        self.log.append(f"{type(command).__name__} {' '.join(map(str, addresses))}: {answer}")
        if is_record or isinstance(command, Look):
            state = (reply.status, reply.attempts) if is_record else ("open", 0)
            self.written |= {(address, *state) for address in addresses}
        if isinstance(reply, StepRecord):
            address = command.address.key, command.address.occurrence
            self._attempts[address] = reply.attempts
            if not reply.is_open:
                self.stored[address] = reply

    def note_retry(self, open_steps):
        """Returns those that had failed by themselves."""
        self.log.append("retry()")
        self.written, redone = set(), set()
        for address in open_steps:
            self._attempts.pop(address, None)
            if record := self.stored.pop(address, None):
                self.expect(record.result is None, f"retry() took back a result: {address}")
                redone |= {address} if record.has_failed else set()
        return redone

    @contextmanager
    def undone(self):
        """The log keeps what has led to a problem."""
        length = len(self.log)
        before = dict(self.stored), dict(self._attempts), set(self.written)
        yield
        self.raise_problems()
        self.stored, self._attempts, self.written = before
        del self.log[length:]
