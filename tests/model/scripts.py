"""Workflows as data, so that Hypothesis can invent them and both sides can play them.

Executions share events but nothing else, and only the test emits. So the order in which one
drain runs them cannot change an outcome, and the model need not know it.
"""

from dataclasses import dataclass
from typing import Literal

from hypothesis import strategies as st

TOPICS = (1, 2, 3)


@dataclass(frozen=True)
class Filter:
    topics: tuple[int, ...]
    # Hours back from the call, or back to the execution's start.
    since: int | Literal["start"] | None


@dataclass(frozen=True)
class Open:
    """Makes a handle, which later instructions know by this one's position."""

    kind: Literal["subscribe", "listen", "timer", "child"]
    filter: Filter | None = None
    hours: int | None = None


@dataclass(frozen=True)
class Wait:
    # Positions of handles, and filters to subscribe at the call.
    branches: tuple[int | Filter, ...]
    needed: int
    timeout: int | None
    catches_timeout: bool


@dataclass(frozen=True)
class Close:
    mailbox: int


@dataclass(frozen=True)
class Pause:
    """An hour's sleep, or a step that backs off for an hour."""

    kind: Literal["sleep", "backoff"]


@dataclass(frozen=True)
class Fail:
    """A step that fails for good, until the execution is retried."""


@dataclass(frozen=True)
class Script:
    instructions: tuple[Open | Wait | Close | Pause | Fail, ...]
    # Played this often, with `continue_as_new` in between.
    rounds: int


filters = st.builds(
    Filter,
    st.sampled_from([(1,), (2,), (3,), (1, 2), (2, 3), TOPICS]),
    st.sampled_from([None, None, None, "start", 1, 2]),
)
hours = st.integers(1, 2)


@st.composite
def _waits(draw, handles):
    chosen = draw(st.permutations(list(handles)))[: draw(st.integers(0, 3))]
    inline = draw(st.lists(filters, min_size=0 if chosen else 1, max_size=2))
    branches = draw(st.permutations(chosen + inline))
    # Whether a poll sees a child's end would depend on which of the two a drain runs first.
    polls = [] if "child" in (handles[position] for position in chosen) else [0]
    return Wait(
        tuple(branches),
        needed=min(draw(st.sampled_from([1, 1, 2, 5])), len(branches)),
        timeout=draw(st.sampled_from([1, 2, None, *polls])),
        catches_timeout=draw(st.booleans()),
    )


@st.composite
def scripts(draw):
    instructions, handles = [], {}
    openings = ["listen", "subscribe", "timer", "child"]
    anything = ["wait"] * 6 + ["sleep", "backoff", "fail", "close", "listen", "subscribe"]
    kinds = draw(st.lists(st.sampled_from(openings), min_size=1, max_size=3, unique=True))
    for kind in kinds + draw(st.lists(st.sampled_from(anything), min_size=3, max_size=6)):
        mailboxes = [position for position in handles if handles[position] == "listen"]
        if kind in openings:
            handles[len(instructions)] = kind
            listens = kind in ("listen", "subscribe")
            instruction = Open(kind, draw(filters)) if listens else Open(kind, hours=draw(hours))
        elif kind in ("sleep", "backoff"):
            instruction = Pause(kind)
        elif kind == "fail":
            instruction = Fail()
        elif kind == "close" and mailboxes:
            instruction = Close(draw(st.sampled_from(mailboxes)))
        else:
            instruction = draw(_waits(handles))
        instructions.append(instruction)
    return Script(tuple(instructions), rounds=draw(st.integers(1, 3)))
