"""The checker's rules on streams."""

import pytest

from tests.chaos.evidence import Checkpoint, Record
from tests.chaos.histories import broken, started
from tests.chaos.ledger import Dropped, Given, Reading
from tests.chaos.trace import Passed, Ran, Saw, Wrote

SUCCEEDED = Record("pages", "step", "succeeded", "b", finished_at=9)
FAILED = SUCCEEDED._replace(status="failed", result=None, error_type="RuntimeError")
CANCELLED = FAILED._replace(error_type="StepCancelled")


def story(*logs, record=SUCCEEDED):
    """Run "a" wrote a1, a checkpoint and a2, and was killed. Run "b" went on with b1 and b2.

    In a reader's log, "-a2" retracts that chunk.
    """
    evidence, execution = started("story", {}, "told", records=[record])
    execution.ran += [
        Ran("x", "pages", "a", False, 7, 2, 2),
        Ran("x", "pages", "b", False, 8, 5, 5, resumed=["a", 1]),
    ]
    execution.checkpoints.append(Checkpoint("a", 1, 0, 7))
    execution.passed.append(Passed("x", "a", 1))
    pages = [("a", 1, 1), ("a", 2, 2), ("b", 1, 2), ("b", 2, 3)]
    execution.wrote += [Wrote("x", token, count, "default", page) for token, count, page in pages]
    for log in logs:
        entries = [
            Dropped(word, (word[1:],)) if word[0] == "-" else Given(word, "pages", " ".join(word))
            for word in log.split()
        ]
        evidence.ledger.readings.append(Reading("x", "default", entries, ended=True))
    return evidence, execution


def is_sound(evidence):
    assert broken(evidence) <= {"streams"}
    return not broken(evidence)


LOGS = {
    "retracted": (True, "a1 a2 -a2 b1 b2"),
    "lost with its worker": (True, "a1 b1 b2"),
    "not retracted": (False, "a1 a2 b1 b2"),
    "retracted too late": (False, "a1 a2 b1 -a2 b2"),
    "retracted past the checkpoint": (False, "a1 a2 -a1 -a2 b1 b2"),
    "retraction of what it never had": (False, "a1 -a2 b1 b2"),
    "a stale attempt wrote on": (False, "a1 b1 a2 b2"),
    "repeated after a reconnect": (False, "a1 b1 b1 b2"),
    "skipped": (False, "a1 b2"),
    "out of order": (False, "a1 b2 b1"),
    "the last one missing": (False, "a1 b1"),
    "never written": (False, "a1 b1 b2 b3"),
    "nothing": (False, ""),
}


@pytest.mark.parametrize("name", LOGS)
def test_reader_ends_with_the_chunks_that_counted(name):
    sound, log = LOGS[name]
    assert is_sound(story(log)[0]) == sound


DAMAGE = {
    "never ended": lambda reading: setattr(reading, "ended", False),
    "another stream's": lambda reading: setattr(reading, "stream", "notes"),
    "another step's key": lambda reading: reading.entries.append(Given("b2", "other", "b 2")),
    "stored twice": lambda reading: reading.entries.extend(Given(c, "pages", "b 2") for c in "yz"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_reader_gets_its_own_stream_once_and_to_the_end(name):
    evidence, _ = story("a1 b1" if name in ("another step's key", "stored twice") else "a1 b1 b2")
    DAMAGE[name](evidence.ledger.readings[0])
    assert not is_sound(evidence)


@pytest.mark.parametrize(("log", "sound"), [("a1 b1 b2", True), ("a1 b1 b2 -b1 -b2", False)])
def test_chunks_of_the_last_failed_attempt_stay(log, sound):
    evidence, execution = story(log, record=FAILED)
    execution.saw.append(Saw("x", "the last run of pages", "b"))
    assert is_sound(evidence) == sound


@pytest.mark.parametrize(
    ("logs", "sound"),
    [
        (["a1"], True),
        (["a1 a2", "a1 a2"], True),
        (["a1 a2 -a2 b1", "a1 b1"], True),
        (["a1 -a1"], False),
        (["a1 b1", "a1 b1 b2"], False),
    ],
)
def test_step_cancelled_after_a_crash_keeps_its_checkpoint_and_readers_agree(logs, sound):
    assert is_sound(story(*logs, record=CANCELLED)[0]) == sound


@pytest.mark.parametrize(("log", "sound"), [("a1", False), ("a1 b1", True), ("a1 b1 b2", False)])
def test_cancelled_step_keeps_what_came_before_the_cancel_and_nothing_after(log, sound):
    evidence, execution = story(log, record=CANCELLED)
    execution.saw.append(Saw("x", "written before the cancel of pages", "b 1"))
    execution.wrote[-1] = execution.wrote[-1]._replace(is_late=True)
    assert is_sound(evidence) == sound
