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
        # Those for a step that is being done again. Nothing from after its first end passes them.
        self._redone: list[tuple[tuple[int, int], int, Call]] = []
        self._numbers = count()
        # Calls that are done but for some steps: by the step that each waits for now, and the rest.
        self._followers: defaultdict[Call, list[tuple[Call, list[Call]]]] = defaultdict(list)

    @property
    def is_held_up(self) -> bool:
        """After `take`: whether a new outcome would have to wait for a step that is redone."""
        return bool(self._redone)

    def give_up_places(self) -> None:
        self._redone.clear()

    def add(self, call: Call) -> None:
        self.awaited[call] = None
        if call.is_done:
            self._follow(call, list(call.depends_on()))
        unfinished = [each for each in (call, *call.depends_on()) if not each.is_done]
        if unfinished and all(each.record and each.record.turn for each in unfinished):
            heapq.heappush(self._redone, (_place(call), next(self._numbers), call))

    def remove(self, call: Call) -> None:
        del self.awaited[call]
        self._replay.repeats_ahead -= self._ready.pop(call, False)

    def completed(self, call: Call) -> None:
        self._follow(call, list(call.depends_on()))
        for follower, steps in self._followers.pop(call, ()):
            self._follow(follower, steps)

    def take(self) -> Call | None:
        """Of the awaited calls that are complete, the one that completed first."""
        heap, redone = self._heap, self._redone
        while heap and heap[0][2] not in self._ready:
            heapq.heappop(heap)
        while redone and (redone[0][2] in self._ready or redone[0][2] not in self.awaited):
            heapq.heappop(redone)
        if not heap or (redone and redone[0] < heap[0]):
            return None
        self.remove(call := heapq.heappop(heap)[2])
        return call

    def _follow(self, call: Call, steps: list[Call]) -> None:
        if call not in self.awaited or call in self._ready:
            return
        while steps and steps[-1].is_done:
            steps.pop()
        if steps:
            self._followers[steps[-1]].append((call, steps))
            return
        parts, place = (call, *call.depends_on()), _place(call)
        heapq.heappush(self._heap, (place, next(self._numbers), call))
        # What its claim has settled comes after all that an earlier run has seen.
        is_old = self._replay.claim.just_settled == place[1] or not any(x.is_fresh for x in parts)
        self._ready[call] = is_old
        self._replay.repeats_ahead += is_old


def _place(call: Call) -> tuple[int, int]:
    parts = (call, *call.depends_on())
    return max((each.record.place for each in parts if each.record), default=(0, 0))
