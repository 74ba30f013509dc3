"""Why a live execution is not further along, and whether that needs someone."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from durable_tasks.insight import limits, load, set_aside
from durable_tasks.insight.reading import aware
from durable_tasks.insight.stats import START_A_WORKER
from durable_tasks.insight.words import roughly
from durable_tasks.models import Execution, Step
from durable_tasks.states import LIVE, Kind, Outcome, Status

# Dispatch is rarely more than a moment behind, and that is not worth a remark.
_NOTABLE_LAG = timedelta(seconds=5)


@dataclass(frozen=True)
class Diagnosis:
    sentence: str
    # What keeps it from going on, if that will not pass by itself.
    problem: str = ""
    # It is in a delay, a backoff or a sleep, which `run_now` can end.
    is_paused: bool = False
    # The open record that it stands at.
    record_id: int | None = None


def read(execution: Execution, now: datetime) -> Diagnosis | None:
    if execution.status not in LIVE:
        return None
    workers = load.workers()
    if execution.status == Status.RUNNING:
        return _running(execution, workers, now)
    records = Step.objects.filter(execution=execution, continuation=execution.continuation)
    open_records = records.filter(status=Outcome.OPEN).only("kind", "key", "attempts", "created_at")
    record = max(open_records, key=lambda step: step.id, default=None)
    wake_at = aware(execution.wake_at) if execution.wake_at else None
    outbox = load.outbox(now, limit=1)

    problem = ""
    is_due = execution.status == Status.PENDING and execution.ready_at is not None
    if is_due or (wake_at and wake_at <= now):
        problem = _nobody_to_run(execution, workers)
    elif execution.waiting_on is not None and outbox.count:
        if not any(worker.alive for worker in workers):
            problem = f"Events wait for dispatch, and no worker is alive. {START_A_WORKER}"
        elif outbox.lag > _NOTABLE_LAG:
            problem = f"Dispatch is {roughly(outbox.lag)} behind, so its event may be on its way."
    if aside := [item for item in set_aside.items() if item.execution_id == execution.id]:
        problem = f"{aside[0].what} this execution is set aside. {aside[0].reason}"
    may_skip = record is None or record.kind in (Kind.SLEEP, Kind.STEP)
    return Diagnosis(
        _sentence(execution, record, wake_at, now),
        problem,
        is_paused=wake_at is not None
        and may_skip
        and not (execution.held or execution.parked_behind),
        record_id=record.id if record else None,
    )


def _running(execution: Execution, workers: list[load.WorkerInfo], now: datetime) -> Diagnosis:
    worker = next((worker for worker in workers if worker.id == execution.worker_id), None)
    if worker is None:
        return Diagnosis("Running.")
    sentence = f"Running on {worker.hostname}, in process {worker.pid}."
    if worker.alive:
        return Diagnosis(sentence)
    silence = f"That worker has been silent for {roughly(now - worker.heartbeat_at)}"
    if any(other.alive for other in workers):
        return Diagnosis(sentence, f"{silence}, so another will take over.")
    return Diagnosis(sentence, f"{silence}, and no other is alive. {START_A_WORKER}")


def _sentence(
    execution: Execution, record: Step | None, wake_at: datetime | None, now: datetime
) -> str:
    if execution.held:
        return "Held back until its map has room."
    if execution.parked_behind:
        limit = limits.in_words(execution.parked_behind, execution.task_name)
        return f"Waiting its turn behind {limit}."
    if execution.status == Status.PENDING and execution.ready_at:
        return f"Ready for a worker for {roughly(now - aware(execution.ready_at))}."
    gap, is_ahead = roughly((wake_at or now) - now), wake_at is not None and wake_at > now
    when = f"is due in {gap}" if is_ahead else f"was due {gap} ago"
    if record is None:
        if execution.attempt > 1:
            return f"The body failed. Attempt {execution.attempt} {when}."
        if execution.debounced:
            return f"Debounced. Unless another call comes, its start {when}."
        return f"Delayed. Its start {when}." if wake_at else "Waiting."
    if record.kind == Kind.STEP:
        return f"The step “{record.key}” failed. Attempt {record.attempts + 1} {when}."
    if record.kind == Kind.SLEEP:
        waking = f"wakes in {gap}" if is_ahead else f"should have woken {gap} ago"
        return f"Asleep at “{record.key}”. It {waking}."
    return f"Waiting at “{record.key}” for {roughly(now - aware(record.created_at))}."


def _nobody_to_run(execution: Execution, workers: list[load.WorkerInfo]) -> str:
    serving = [worker for worker in workers if worker.serves(execution.queue)]
    if not any(worker.alive for worker in workers):
        return f"No worker is alive. {START_A_WORKER}"
    if not serving:
        return (
            f"No live worker serves the queue {execution.queue!r}. "
            f"{START_A_WORKER} --queue {execution.queue}"
        )
    if not any(execution.task_name in worker.task_names for worker in serving):
        return (
            "No live worker on its queue knows this task. Restart them with code that defines it."
        )
    return ""
