"""The calls that the body waits for, and which of them it gets next."""

import heapq
from collections import defaultdict
from itertools import count

from durable_tasks.replay.core.calls import Call
from durable_tasks.replay.core.replay import Replay


class Outcomes:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        # In the order in which it began to wait for them.
        self.awaited: dict[Call, None] = {}
        self._heap: list[tuple[tuple[int, int], int, Call]] = []
        # Those in the heap that are still awaited, each with whether it is from the history.
        self._ready: dict[Call, bool] = {}
        self._numbers = count()
        # Calls that are done but for some steps: by the step that each waits for now, and the rest.
        self._followers: defaultdict[Call, list[tuple[Call, list[Call]]]] = defaultdict(list)

    def add(self, call: Call) -> None:
        self.awaited[call] = None
        if call.is_done:
            self._follow(call, list(call.depends_on()))

    def remove(self, call: Call) -> None:
        del self.awaited[call]
        self._replay.repeats_ahead -= self._ready.pop(call, False)

    def completed(self, call: Call) -> None:
        self._follow(call, list(call.depends_on()))
        for follower, steps in self._followers.pop(call, ()):
            self._follow(follower, steps)

    def take(self) -> Call | None:
        """Of the awaited calls that are complete, the one that completed first."""
        while self._heap:
            call = heapq.heappop(self._heap)[2]
            if call in self._ready:
                self.remove(call)
                return call
        return None

    def _follow(self, call: Call, steps: list[Call]) -> None:
        if call not in self.awaited or call in self._ready:
            return
        while steps and steps[-1].is_done:
            steps.pop()
        if steps:
            self._followers[steps[-1]].append((call, steps))
            return
        parts = (call, *call.depends_on())
        place = max((each.record.place for each in parts if each.record), default=(0, 0))
        heapq.heappush(self._heap, (place, next(self._numbers), call))
        # What its claim has settled comes after all that an earlier run has seen.
        is_old = self._replay.claim.just_settled == place[1] or not any(x.is_fresh for x in parts)
        self._ready[call] = is_old
        self._replay.repeats_ahead += is_old
