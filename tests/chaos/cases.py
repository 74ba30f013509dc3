"""The workload as data: what to start, and what to do to it afterwards. A seed decides it all."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

RACE_SECONDS = 1.0

# Limits and the rate count per lane. The audit trigger names the same tasks.
LANES = 8
LIMITS = {"export": 1, "message": 2, "reaction": 2}
RATE_STARTS, RATE_SECONDS = 3, 0.5


class Move(NamedTuple):
    """Something that the client does to a case."""

    action: str  # "signal", "cancel", "cancel directly", "start again" or "repair"
    # Counted from the "start", from the "cue" being seen, or from the cue's "deadline".
    # With no delay from the start, it is in the start's own transaction.
    after: str
    delay: float = 0
    side: str = ""
    label: str = ""
    dedupe: bool = False


@dataclass
class Case:
    number: int
    task: str
    options: dict[str, Any] = field(default_factory=dict)
    moves: list[Move] = field(default_factory=list)
    # The key of the record that shows the client how far the execution has come.
    cue: str | None = None
    # How many executions it is sure to make, children included.
    size: int = 1


def cases(seed: int) -> Iterator[Case]:
    dice = random.Random(f"cases {seed}")
    makers, weights = zip(*_MIX.items(), strict=True)
    numbers = itertools.count()
    for turn, number in enumerate(numbers):
        # One of each first, so that even the smallest run has them all.
        maker = makers[turn] if turn < len(makers) else dice.choices(makers, weights)[0]
        yield (case := maker(number, dice))
        for _ in range(_BURSTS.get(case.task, 1) - 1):
            yield replace(case, number=next(numbers))


def _payment(number: int, dice: random.Random) -> Case:
    trouble = dice.choices(["", "step", "body", "declined", "fatal"], [12, 3, 2, 1, 1])[0]
    moves = [Move("start again", "start", dice.uniform(0.1, 1))] if dice.random() < 0.1 else []
    return Case(number, "payment", {"trouble": trouble}, moves)


def _delivery(number: int, dice: random.Random) -> Case:
    return Case(number, "delivery", moves=[Move("repair", "cue")], cue="deliver")


def _race(number: int, dice: random.Random) -> Case:
    timings = [("deadline", dice.gauss(-0.03, 0.1)) for _ in range(dice.choice([0, 1, 1, 2, 3]))]
    if dice.random() < 0.15:
        timings.append(("start", 0))
    if dice.random() < 0.2:
        timings.append(("start", dice.uniform(0.02, 0.3)))  # About when it subscribes.
    if dice.random() < 0.2:
        timings.append(("deadline", dice.uniform(0.2, 0.8)))  # While it lingers.
    moves = [
        Move("signal", after, delay, dice.choice(["a", "a", "b", "b", "both"]), f"e{index}")
        for index, (after, delay) in enumerate(timings)
    ]
    options = {"since": dice.random() < 0.3, "linger": dice.random() < 0.2}
    return Case(number, "race", options, moves, cue="race")


def _echo(number: int, dice: random.Random) -> Case:
    return Case(number, "echo", {"poll": dice.random() < 0.4})


def _mailbox(number: int, dice: random.Random) -> Case:
    since, count, dedupe = dice.random() < 0.5, dice.randint(2, 5), dice.random() < 0.3
    after = "start" if since else "cue"
    moves = []
    for index, delay in enumerate(sorted(dice.uniform(0, 0.8) for _ in range(count))):
        letter = Move("signal", after, delay, "letter", f"e{index}", dedupe)
        moves += [letter, letter._replace(delay=delay + 0.05)] if dedupe else [letter]
    options = {"since": since, "count": count, "impatient": dice.random() < 0.3}
    return Case(number, "mailbox", options, moves, cue=None if since else "inbox")


def _family(number: int, dice: random.Random) -> Case:
    items = dice.randint(4, 16)
    options = {"items": items, "limit": dice.choice([None, None, 4])}
    return Case(number, "family", options, size=items + 2)


def _booking(number: int, dice: random.Random) -> Case:
    expires, action = dice.random() < 0.4, dice.choice(["cancel", "cancel directly"])
    if dice.random() < 0.3:
        move = Move(action, "start", dice.uniform(0.01, 0.3))
    elif expires:
        move = Move(action, "deadline", dice.gauss(0, 0.1))
    else:
        move = Move(action, "cue", dice.uniform(0, 0.3))
    cue = None if move.after == "start" else "hold"
    return Case(number, "booking", {"expires": expires}, [move], cue)


def _export(number: int, dice: random.Random) -> Case:
    return Case(number, "export", {"lane": dice.randrange(LANES), "rests": dice.random() < 0.3})


def _message(number: int, dice: random.Random) -> Case:
    return Case(number, "message", {"lane": dice.randrange(LANES)})


_MIX = {
    _payment: 20,
    _race: 32,
    _echo: 20,
    _mailbox: 7,
    _family: 12,
    _booking: 8,
    _delivery: 1,
    _export: 3,
    _message: 2,
}
# Several in a row in one lane, so that even a slow run fills its limit and its rate.
_BURSTS = {"export": 4, "message": 7}
