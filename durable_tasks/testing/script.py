"""What a test has asked to happen to steps, and what the kit has seen of them."""

from collections import deque
from dataclasses import dataclass, field
from unittest.mock import Mock


@dataclass
class Script:
    stubs: dict[str, Mock] = field(default_factory=dict)
    crashes: list[str] = field(default_factory=list)
    reached: set[str] = field(default_factory=set)
    ran: set[str] = field(default_factory=set)
    # The ids of records that a forced retry went back past, which no replay has to repeat.
    superseded: set[int] = field(default_factory=set)
    # The latest failed attempts in words, to show beside a test that fails.
    failures: deque[str] = field(default_factory=lambda: deque(maxlen=5))

    def check_all_reached(self) -> None:
        __tracebackhide__ = True
        unused = [f"stub_step({key!r})" for key in self.stubs if key not in self.reached]
        unused += [f"crash_after({key!r})" for key in self.crashes]
        if unused:
            ran = ", ".join(map(repr, sorted(self.ran))) or "none"
            raise AssertionError(f"Never reached: {', '.join(unused)}. The steps that ran: {ran}.")
