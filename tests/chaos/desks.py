"""The keys that messages go to, and how the executions of each behave."""

from typing import NamedTuple

IDLE_SECONDS = 0.3
# One that continues as new does so after this many waits.
TURNS_PER_ROUND = 2


class Desk(NamedTuple):
    # "clerk" has a plain body, and "agent" an async one.
    task: str
    # "wait", "race", "mailbox", "pair" (both sides at once) or "nothing"
    reads: str
    # It ends after so many waits, however many messages are left.
    turns: int = 1_000
    continues: bool = False


DESKS = 2 * (
    Desk("clerk", "wait"),
    Desk("agent", "mailbox"),
    Desk("clerk", "race", turns=2),
    Desk("agent", "wait", turns=3, continues=True),
    Desk("clerk", "mailbox", continues=True),
    Desk("agent", "race"),
    Desk("clerk", "pair", turns=5, continues=True),
    Desk("agent", "pair"),
    Desk("clerk", "nothing"),
    Desk("agent", "mailbox", turns=5, continues=True),
)
DESK_TASKS = ("clerk", "agent")
