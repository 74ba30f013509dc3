"""Each message was returned to one wait, in its turn, or went unanswered for an allowed reason.

It goes by what the bodies heard and what the receipts gave, not by the engine's table of messages.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from tests.chaos.checker.violation import Violation
from tests.chaos.desks import DESK_TASKS, DESKS
from tests.chaos.evidence import Evidence, Execution
from tests.chaos.ledger import Mail


class Hearing(NamedTuple):
    """A wait returned a message. The time is that of the first run that saw it."""

    at: float
    execution: str
    turn: int
    index: int


def check(evidence: Evidence) -> Iterator[Violation]:
    heard, accepted = hearings(evidence), messages(evidence)
    for label in heard.keys() - accepted.keys():
        yield Violation("messages", heard[label][0].execution, f"heard {label}, which nobody sent")
    # The executions that read a message of send-or-start.
    keyed = [label for label, mail in accepted.items() if mail.route == "send"]
    readers = {each.execution for label in keyed for each in heard.get(label, [])}
    for label, mail in accepted.items():
        for problem in _problems(mail, heard.get(label, []), evidence, readers):
            yield Violation("messages", mail.home or mail.sent_to, f"{label} {problem}")
    yield from _check_sends(evidence, accepted)
    yield from _check_desks(evidence, accepted)
    yield from _check_order(accepted, heard)


def hearings(evidence: Evidence) -> dict[str, list[Hearing]]:
    firsts: dict[str, dict[tuple, Hearing]] = defaultdict(dict)
    for execution in evidence.executions.values():
        for line in sorted(execution.heard, key=lambda line: line.at):
            for index, label in enumerate(line.labels):
                hearing = Hearing(line.at, execution.id, line.turn, index)
                firsts[label].setdefault(hearing[1:], hearing)
    return {label: list(each.values()) for label, each in firsts.items()}


def messages(evidence: Evidence) -> dict[str, Mail]:
    """Those that were accepted, by label. Sends with one dedupe key make one message."""
    found: dict[str, Mail] = {}
    for mail in evidence.ledger.mail:
        if courier := evidence.executions.get(mail.courier):
            if mail.label in (courier.result or []):
                found[mail.label] = replace(mail, acknowledged_at=courier.finished_at)
        elif mail.receipt:
            first = found.get(mail.label, mail)
            found[mail.label] = replace(
                first,
                committing_at=min(first.committing_at, mail.committing_at),
                acknowledged_at=min(first.acknowledged_at, mail.acknowledged_at),
            )
    return found


def _problems(
    mail: Mail, heard: list[Hearing], evidence: Evidence, readers: set[str]
) -> Iterator[str]:
    if len(heard) > 1:
        yield f"was returned to {len(heard)} waits: {[each[1:3] for each in heard]}"
        return
    if mail.receipt and mail.settled_at is None:
        yield "got neither a reply nor NotAnswered"
        return
    home = evidence.executions.get(mail.home or mail.sent_to)
    if home is None or home.desk != mail.desk:
        yield "ended up with an execution that does not have its key"
        return
    if mail.route != "send" and home.id != mail.sent_to:
        yield f"was sent to {mail.sent_to} alone, and moved"
    if heard and heard[0].execution != home.id:
        yield f"belongs to {home.id}, and was heard by {heard[0].execution}"
    replies = {saw.value for saw in home.saw if saw.key == f"the reply to {mail.label}"}
    if mail.receipt and {mail.reply} != (replies or {None}):
        yield f"was answered {sorted(replies)}, and its receipt gave {mail.reply or 'NotAnswered'}"
    elif mail.receipt and mail.reply is None and not _had_ended(home, mail.settled_at):
        yield "was NotAnswered before its execution had succeeded or been cancelled"
    if not heard and home.status == "succeeded" and not _may_stay_unread(mail, home.id, readers):
        yield "was left unread by an execution that succeeded, and not handed on"

    first = evidence.executions.get(mail.sent_to, home)
    if first is not home and first.status == "cancelled" and not _has_failed(first):
        yield f"moved on from {first.id}, which was cancelled"
    # A failure hands it on, though the execution may come back and idle.
    passed_over = not heard if first is home else not _has_failed(first)
    if passed_over and mail.acknowledged_at < _idle_at(first):
        yield f"had committed when {first.id} timed out waiting for it"


def _may_stay_unread(mail: Mail, home: str, readers: set[str]) -> bool:
    if mail.route != "send":
        return True
    was_started_for_it = mail.started_it or home != mail.sent_to
    return was_started_for_it and home not in readers


def _had_ended(execution: Execution, at: float) -> bool:
    return execution.status in ("succeeded", "cancelled") and execution.finished_at <= at


def _has_failed(execution: Execution) -> bool:
    return any(failed.planned for failed in execution.failed_attempts)


def _idle_at(execution: Execution) -> float:
    """The deadline of the wait that brought nothing and so ended it, or else 0."""
    if all(line.labels for line in execution.heard):
        return 0
    return max((r.deadline for r in execution.records if r.status == "timed_out"), default=0)


def _check_sends(evidence: Evidence, accepted: dict[str, Mail]) -> Iterator[Violation]:
    for mail in evidence.ledger.mail:
        first, at = accepted.get(mail.label), mail.acknowledged_at
        if courier := evidence.executions.get(mail.courier):
            at = courier.finished_at
        if mail.receipt and (mail.receipt, mail.reply) != (first.receipt, first.reply):
            yield Violation("messages", mail.home, f"{mail.label} has two different receipts")
        is_refused = not (mail.receipt or (courier and first))
        if is_refused and at and not _had_ended(evidence.executions[mail.sent_to], at):
            yield Violation("messages", mail.sent_to, f"refused {mail.label} before its end")


def _check_desks(evidence: Evidence, accepted: dict[str, Mail]) -> Iterator[Violation]:
    homes = {mail.home for mail in accepted.values()}
    for execution in evidence.executions.values():
        if execution.task not in DESK_TASKS:
            continue
        turns = defaultdict(set)
        for line in execution.heard:
            turns[line.turn].add(tuple(line.labels))
        for turn, outcomes in turns.items():
            if len(outcomes) > 1:
                yield Violation("messages", execution.id, f"wait {turn} gave {sorted(outcomes)}")
        if execution.id not in homes and not any(line.labels for line in execution.heard):
            yield Violation("messages", execution.id, "was started, and no message stayed with it")


def _check_order(accepted: dict[str, Mail], heard: dict[str, list[Hearing]]) -> Iterator[Violation]:
    """Across all executions of a key. A wait for both sides keeps the order within each."""
    lines = defaultdict(list)
    for place, (label, mail) in enumerate(accepted.items()):
        if label in heard:
            side = mail.side if DESKS[mail.desk].reads == "pair" else ""
            lines[mail.desk, side].append((heard[label][0], place, mail))
    for line in lines.values():
        for (_, place, mail), (hearing, other_place, other) in combinations(sorted(line), 2):
            if other.transaction == mail.transaction:
                overtook = other_place < place
            else:
                overtook = other.acknowledged_at < mail.committing_at and not other.was_cut_off
            # A direct message waits with its own execution, also while that has failed.
            same_line = other.route == "send" or heard[mail.label][0].execution == other.sent_to
            if overtook and same_line:
                detail = f"{mail.label} overtook {other.label}, which had committed before it"
                yield Violation("order", hearing.execution, detail)
