"""A reader never held chunks of two rival attempts, and ended with those that counted.

What counted follows from the trace and the steps' outcomes, not from the engine's table of chunks.
"""

import re
from collections.abc import Iterator

from tests.chaos.checker.violation import Violation
from tests.chaos.evidence import Evidence, Execution
from tests.chaos.ledger import Given, Reading
from tests.chaos.trace import Ran, Wrote


def check(evidence: Evidence) -> Iterator[Violation]:
    firsts: dict[tuple[str, str], Reading] = {}
    for reading in evidence.ledger.readings:
        if (execution := evidence.executions.get(reading.execution)) is None:
            continue
        problem = next(_problems(reading, execution), None)
        if not problem:
            first = firsts.setdefault((execution.id, reading.stream), reading)
            if list(_held(first).items()) != list(_held(reading).items()):
                problem = "ended with other chunks, or in another order, than another"
        if problem:
            detail = f"{execution.task}: a reader of {reading.stream!r} {problem}"
            yield Violation("streams", execution.id, detail)


class _Writes:
    """What the runs of an execution's steps wrote to one stream."""

    def __init__(self, execution: Execution, stream: str) -> None:
        self.runs = {ran.token: ran for ran in execution.ran}
        self.lines = {line.value: line for line in execution.wrote if line.stream == stream}

    def of(self, ran: Ran, up_to: float = float("inf")) -> list[str]:
        """Its own up to that page, behind those that its checkpoint kept."""
        kept = self.of(self.runs[ran.resumed[0]], ran.resumed[1]) if ran.resumed else []
        lines = (line for line in self.lines.values() if line.token == ran.token)
        return kept + [line.value for line in lines if line.page <= up_to]

    def run_of(self, value: str) -> Ran:
        return self.runs[self.lines[value].token]

    def of_step(self, key: str, held: dict[str, str]) -> list[str]:
        return [value for value in held.values() if self.run_of(value).key == key]


def _problems(reading: Reading, execution: Execution) -> Iterator[str]:
    """Only the first is of use."""
    writes, held, cursors = _Writes(execution, reading.stream), {}, set()
    for entry in reading.entries:
        if entry.cursor in cursors:
            yield f"was given {entry.cursor} twice"
        cursors.add(entry.cursor)
        if not isinstance(entry, Given):
            if unknown := [each for each in entry.cursors if held.pop(each, None) is None]:
                yield f"was told to drop {unknown}, which it did not hold"
            continue
        if entry.value not in writes.lines:
            yield f"was given {entry.value!r}, which no step wrote there"
        ran, held[entry.cursor] = writes.run_of(entry.value), entry.value
        if entry.key != re.split("[#@]", ran.key)[0]:
            yield f"was given a chunk of {ran.key!r} under the key {entry.key!r}"
        if (has := writes.of_step(ran.key, held)) != (wrote := writes.of(ran)[: len(has)]):
            yield f"came to hold {_difference(has, wrote)} of {ran.key!r}"
    if not reading.ended:
        yield "never came to the end"
    for key in sorted({ran.key for ran in execution.ran}):
        yield from _check_end(key, writes.of_step(key, held), writes, execution)


def _check_end(key: str, has: list[str], writes: _Writes, execution: Execution) -> Iterator[str]:
    seen = {saw.key: saw.value for saw in execution.saw}
    step = execution.steps().get(key)
    if last := writes.runs.get(seen.get(f"the last run of {key}") or (step and step.result)):
        if has != writes.of(last):
            yield f"ended with {_difference(has, writes.of(last))} of {key!r}"
        return
    # It was cancelled, and a crash may have taken the last chunks with it.
    sure = [
        value
        for passed in execution.passed
        if (ran := writes.runs[passed.token]).key == key
        for value in writes.of(ran, passed.page)
    ]
    if before := seen.get(f"written before the cancel of {key}"):
        token, count = before.split()
        ran = writes.runs[token]
        sure += [v for v in writes.of(ran) if _came_by(writes.lines[v], token, int(count))]
    if lost := sorted(set(sure) - set(has)):
        yield f"ended without {lost}, which {key!r} wrote before its cancel"
    if late := [value for value in has if writes.lines[value].is_late]:
        yield f"ended with {late}, which {key!r} wrote after its cancel"


def _came_by(line: Wrote, token: str, count: int) -> bool:
    return line.token != token or line.count <= count


def _held(reading: Reading) -> dict[str, str]:
    held = {}
    for entry in reading.entries:
        if isinstance(entry, Given):
            held[entry.cursor] = entry.value
        else:
            held = {cursor: value for cursor, value in held.items() if cursor not in entry.cursors}
    return held


def _difference(has: list[str], wanted: list[str]) -> str:
    same = 0
    while same < min(len(has), len(wanted)) and has[same] == wanted[same]:
        same += 1
    return f"{has[same:]} in place of {wanted[same:]}, after {same} chunks"
