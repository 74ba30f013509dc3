"""A named part of the benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from benchmarks.lab import Lab
from benchmarks.results import Figures
from benchmarks.system import Settings


@dataclass(frozen=True)
class Entry:
    """One side of a comparison. `measure` performs one round."""

    name: str
    measure: Callable[[Lab], Figures]
    settings: Settings = field(default_factory=dict)
    is_peer: bool = False


@dataclass(frozen=True)
class Case:
    name: str
    entries: Sequence[Entry]
    # For a long observation that is compared with nothing else.
    once: bool = False
