"""The work that is due, and the workers that are there to do it."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from durable_tasks.storage.postgres import db
from durable_tasks.storage.postgres.clock import NOW

COUNT_LIMIT = 20_000
# Counting reads only an index, while a task's name costs a visit to the table.
TASK_SAMPLE = 1_000
MAX_QUEUES = 100

_IS_READY = "status = 'pending' AND ready_at IS NOT NULL AND parked_behind IS NULL"
_HEAD = f"""
FROM durable_tasks_execution WHERE {_IS_READY} AND queue = name
ORDER BY priority DESC, ready_at LIMIT %s::int
"""

# A skip scan finds the queues. Each is then read from its head, where neglected work gathers.
_READY = f"""
WITH RECURSIVE queues (name) AS (
    SELECT min(queue) FROM durable_tasks_execution WHERE {_IS_READY}
    UNION ALL
    SELECT (SELECT min(queue) FROM durable_tasks_execution WHERE {_IS_READY} AND queue > name)
    FROM queues WHERE name IS NOT NULL
)
SELECT name, backlog.*, tasks.* FROM (SELECT name FROM queues LIMIT {MAX_QUEUES}) known, LATERAL (
    SELECT count(*), min(ready_at) FROM (SELECT ready_at {_HEAD}) head
) backlog, LATERAL (
    SELECT task_name, count(*) FROM (SELECT task_name {_HEAD}) head GROUP BY task_name
) tasks
"""

_RUNNING = """
SELECT queue, worker_id, count(*) FROM durable_tasks_execution
WHERE worker_id IS NOT NULL GROUP BY queue, worker_id
"""

_WORKERS = f"""
SELECT id, hostname, pid, queues::text, task_names::text, concurrency, started_at, heartbeat_at,
    heartbeat_at + lease >= {NOW}
FROM durable_tasks_worker ORDER BY hostname, pid
"""

_OUTBOX = """
SELECT count(*), min(emitted_at) FROM (
    SELECT emitted_at FROM durable_tasks_emittedevent WHERE state = 'pending'
    ORDER BY emitted_at LIMIT %s::int
) head
"""

_TIMERS = f"""
SELECT count(*), min(wake_at) FROM (
    SELECT wake_at FROM durable_tasks_execution WHERE wake_at <= {NOW}
    ORDER BY wake_at LIMIT %s::int
) head
"""


@dataclass(frozen=True)
class Backlog:
    count: int = 0
    # How long the oldest has been due.
    lag: timedelta = timedelta(0)
    # Counting stopped at its limit, so both figures are lower bounds.
    capped: bool = False


@dataclass(frozen=True)
class WorkerInfo:
    id: UUID
    hostname: str
    pid: int
    # Empty when it serves every queue.
    queues: list[str]
    task_names: list[str]
    concurrency: int
    started_at: datetime
    heartbeat_at: datetime
    alive: bool
    running: int = 0

    def serves(self, queue: str) -> bool:
        return self.alive and (not self.queues or queue in self.queues)


@dataclass(frozen=True)
class QueueLoad:
    name: str
    # Executions that are due and that no worker has claimed, apart from those behind a limit.
    ready: Backlog
    # Of the first `TASK_SAMPLE` in line.
    ready_by_task: dict[str, int]
    running: int
    # The live workers that serve it.
    workers: int


def claims() -> list[tuple[str, UUID, int]]:
    """How many executions each worker holds of each queue."""
    return db.query(_RUNNING)


def workers(held: Sequence[tuple[str, UUID, int]] = ()) -> list[WorkerInfo]:
    """Every registered worker. Given `claims()`, also how much each is running."""
    running: Counter[UUID] = Counter()
    for _, worker_id, count in held:
        running[worker_id] += count
    return [
        WorkerInfo(
            id_,
            host,
            pid,
            json.loads(queues) or [],
            json.loads(tasks),
            threads,
            started,
            beat,
            alive,
            running[id_],
        )
        for id_, host, pid, queues, tasks, threads, started, beat, alive in db.query(_WORKERS)
    ]


def queues(
    now: datetime,
    staff: Sequence[WorkerInfo],
    held: Sequence[tuple[str, UUID, int]],
    limit: int = COUNT_LIMIT,
) -> list[QueueLoad]:
    """The queues that have work due or running, or that a worker names."""
    by_task: dict[str, dict[str, int]] = defaultdict(dict)
    ready: dict[str, Backlog] = defaultdict(Backlog)
    for name, total, oldest, task_name, count in db.query(_READY, [limit, min(limit, TASK_SAMPLE)]):
        ready[name] = _backlog(total, oldest, now, limit)
        by_task[name][task_name] = count
    running: Counter[str] = Counter()
    for name, _, count in held:
        running[name] += count
    return [
        QueueLoad(
            name,
            ready[name],
            by_task[name],
            running[name],
            sum(worker.serves(name) for worker in staff),
        )
        for name in sorted({*by_task, *running, *(q for worker in staff for q in worker.queues)})
    ]


def outbox(now: datetime, limit: int = COUNT_LIMIT) -> Backlog:
    """The events, and the engine's own messages, that wait for dispatch."""
    ((count, oldest),) = db.query(_OUTBOX, [limit])
    return _backlog(count, oldest, now, limit)


def timers(now: datetime, limit: int = COUNT_LIMIT) -> Backlog:
    """The delays, sleeps and timeouts whose time has come, and that have not been fired."""
    ((count, oldest),) = db.query(_TIMERS, [limit])
    return _backlog(count, oldest, now, limit)


def _backlog(count: int, oldest: datetime | None, now: datetime, limit: int) -> Backlog:
    return Backlog(count, max(now - (oldest or now), timedelta(0)), capped=count >= limit)
