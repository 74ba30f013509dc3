"""Delivers events, performs look-backs and fires timers."""

import time

from durable_tasks import conf
from durable_tasks.client import scheduling
from durable_tasks.storage import declarations, dispatch, look_backs, refreshes, timers
from durable_tasks.worker.service import Presence, Service

# When work is due that this worker could not do, because another is at it.
_RETRY_SOON = 0.02
# Events that come in a stream are left to gather for a moment, since every batch costs four
# transactions however small it is. A lone event is never held up.
_GATHER_PER_EVENT = 0.002
_MAX_GATHER = 0.02
# Seconds between two batches of replays after a deploy, which must leave room for live work.
_REFRESH_PACE = 0.5


class Dispatcher(Service):
    def __init__(self, presence: Presence) -> None:
        super().__init__("dispatcher", presence)
        self._poll = conf.get().poll_interval.total_seconds()
        self._pause = _RETRY_SOON
        self._code = scheduling.declarations()
        self._declare_at = self._refresh_at = 0.0

    def tick(self) -> float:
        self._keep_up_with_the_code()
        agenda = timers.agenda(self._code.task_names)
        if not agenda.has_work:
            self._pause = _RETRY_SOON
            if agenda.next_timer is None:
                return self._poll
            return min((agenda.next_timer - agenda.now).total_seconds(), self._poll)
        looked = agenda.has_look_backs and look_backs.look_back()
        dispatched = agenda.has_events and dispatch.dispatch()
        fired = timers.fire_all(agenda, self._code.task_names)
        if dispatched and dispatched < dispatch.BATCH // 2:
            time.sleep(min((dispatched - 1) * _GATHER_PER_EVENT, _MAX_GATHER))
        if looked or dispatched or fired:
            self._pause = _RETRY_SOON
            return 0
        self._pause = min(self._pause * 1.5, self._poll)
        return self._pause

    def _keep_up_with_the_code(self) -> None:
        now, code = time.monotonic(), self._code
        if now >= self._declare_at:
            declarations.declare(self.presence.id, code, starting=not self.presence.declared)
            self._refresh_at = now
            self._declare_at = now + declarations.INTERVAL.total_seconds()
        if now >= self._refresh_at:
            more = refreshes.refresh(code.task_names)
            self._refresh_at = now + _REFRESH_PACE if more else self._declare_at
        self.presence.declared = True
