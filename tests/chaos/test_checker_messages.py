"""The checker's rules on messages."""

from dataclasses import replace

import pytest

from tests.chaos.desks import DESKS
from tests.chaos.evidence import Evidence, Execution, FailedAttempt, Record
from tests.chaos.histories import broken
from tests.chaos.ledger import Ledger, Mail
from tests.chaos.trace import Heard, Saw

PAIR = [desk.reads for desk in DESKS].index("pair")


class Talk:
    """Execution x answered m1 and m2, and idled until 4. m3 came too late, and moved to y."""

    def __init__(self, desk=0):
        self.evidence = Evidence(Ledger(), {})
        self.desk = desk
        self.x, self.y = self.start("x", idle_at=4), self.start("y", idle_at=8)
        self.m1 = self.answer(self.send("m1", 1, started_it=True), self.x, 2)
        self.m2 = self.answer(self.send("m2", 1.5), self.x, 3)
        self.m3 = self.answer(self.send("m3", 4.2), self.y, 6)

    def start(self, id_, idle_at=None, status="succeeded"):
        execution = Execution(id_, "clerk", status, finished_at=(idle_at or 9) + 1, desk=self.desk)
        if idle_at:
            execution.heard.append(Heard(id_, 99, [], idle_at))
            execution.records.append(Record("turn 99", "wait", "timed_out", deadline=idle_at))
        if status == "cancelled":
            self.evidence.ledger.cancelled.append(id_)
        self.evidence.executions[id_] = execution
        return execution

    def send(self, label, at, to="x", route="send", **fields):
        sends = self.evidence.ledger.mail
        mail = Mail(label, self.desk, "a", route, len(sends), to, False, at, at + 0.01)
        sends.append(replace(mail, **{"receipt": label, "settled_at": 20, "home": to} | fields))
        return sends[-1]

    def hear(self, label, execution, at):
        execution.heard.append(Heard(execution.id, len(execution.heard), [label], at))

    def answer(self, mail, execution, at):
        self.hear(mail.label, execution, at)
        mail.home, mail.reply = execution.id, f"{mail.label} {execution.id}"
        execution.saw.append(Saw(execution.id, f"the reply to {mail.label}", mail.reply))
        return mail

    def courier(self, label, at, accepted):
        result = [label] if accepted else []
        self.evidence.executions["c"] = Execution(
            "c", "courier", "succeeded", result, finished_at=at
        )
        no_receipt = {"receipt": None, "settled_at": None, "home": None}
        return self.send(label, at - 0.1, route="send by courier", courier="c", **no_receipt)


def change(item, **fields):
    vars(item).update(fields)


def fail(execution):
    execution.failed_attempts.append(FailedAttempt("mend 1", 1, "PermanentError", "planned", 2))


def stay_with_cancelled(talk):
    talk.start("z", status="cancelled")
    return talk.send("m4", 9, to="z")


def stay_with_deaf(talk, **fields):
    talk.start("z")
    talk.send("m4", 9, to="z", **fields)


SOUND = {
    "as it is": lambda t: None,
    "a wait replayed": lambda t: t.x.heard.append(t.x.heard[1]._replace(at=30)),
    "read and ignored": lambda t: t.hear(t.send("m4", 5.5, to="y").label, t.y, 7),
    "direct and too late": lambda t: t.send("m4", 4.5, route="send to handle"),
    "refused after the end": lambda t: t.send("m4", 6, route="send to handle", receipt=None),
    "its execution cancelled": stay_with_cancelled,
    "started one that read none": lambda t: stay_with_deaf(t, started_it=True),
    "repeated": lambda t: t.evidence.ledger.mail.append(replace(t.m2, committing_at=7)),
    "moved while it had failed": lambda t: [change(t.m3, acknowledged_at=3), fail(t.x)],
    "ctx.send read": lambda t: t.hear(t.courier("m4", 2, accepted=True).label, t.x, 3.5),
    "ctx.send refused": lambda t: t.courier("m4", 6, accepted=False),
}

DAMAGE = {
    "returned to two waits": lambda t: t.hear("m2", t.x, 3.5),
    "returned to two executions": lambda t: t.hear("m2", t.y, 7),
    "a replay got nothing": lambda t: t.x.heard.append(t.x.heard[1]._replace(labels=[])),
    "nobody sent it": lambda t: t.hear("m9", t.y, 7),
    "never settled": lambda t: change(t.m3, settled_at=None),
    "another's reply": lambda t: change(t.m1, reply=t.m2.reply),
    "reply lost": lambda t: change(t.m1, reply=None),
    "reply out of nowhere": lambda t: t.y.saw.clear(),
    "receipt did not move": lambda t: change(t.m3, home="x"),
    "moved to another key": lambda t: change(t.y, desk=1),
    "a direct one moved": lambda t: change(t.m3, route="send to handle"),
    "not handed on": lambda t: t.send("m4", 4.5),
    "not handed on by one that read none": stay_with_deaf,
    "NotAnswered too early": lambda t: change(stay_with_cancelled(t), settled_at=9.5),
    "moved on after a cancel": lambda t: [
        change(t.x, status="cancelled"),
        t.evidence.ledger.cancelled.append("x"),
    ],
    "in time, and moved": lambda t: change(t.m3, acknowledged_at=3),
    "in time, and never read": lambda t: t.send("m4", 3, route="send to handle"),
    "refused while live": lambda t: t.send("m4", 3, route="send to handle", receipt=None),
    "a repeat stored again": lambda t: t.evidence.ledger.mail.append(replace(t.m2, receipt="m5")),
    "started for nothing": lambda t: t.start("z"),
    "ctx.send lost": lambda t: t.courier("m4", 2, accepted=True),
    "ctx.send refused and read": lambda t: t.hear(t.courier("m4", 6, False).label, t.x, 3.5),
}


@pytest.mark.parametrize("name", SOUND | DAMAGE)
def test_message_is_read_once_or_rightly_unanswered(name):
    (SOUND | DAMAGE)[name](talk := Talk())
    assert broken(talk.evidence) == ({"messages"} if name in DAMAGE else set())


@pytest.mark.parametrize(
    ("desk", "second", "rules"),
    [
        (0, {}, {"order"}),
        (0, {"committing_at": 1.005}, set()),
        (0, {"committing_at": 1, "transaction": 0}, {"order"}),
        (0, {"side": "b"}, {"order"}),
        (PAIR, {"side": "b"}, set()),
        (PAIR, {}, {"order"}),
    ],
)
def test_only_overlapping_commits_and_other_filters_may_overtake(desk, second, rules):
    talk = Talk(desk)
    change(talk.m2, **second)
    talk.x.heard[2] = talk.x.heard[2]._replace(at=1.9)
    assert broken(talk.evidence) == rules


@pytest.mark.parametrize(("at", "rules"), [(7, set()), (5.5, {"order"})])
def test_moved_message_goes_ahead_of_the_next_executions_own(at, rules):
    talk = Talk()
    talk.answer(talk.send("m4", 5.2, to="y"), talk.y, at)
    assert broken(talk.evidence) == rules


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_desk_is_not_left_failed_or_cancelled_unasked(status):
    talk = Talk()
    talk.y.status = status
    assert broken(talk.evidence) == {"endings"}
