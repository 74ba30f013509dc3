"""Each function runs one workload on empty tables, checks its outcome and returns its figure."""

from benchmarks.ours import stage, tasks
from durable_tasks import emit


def no_ops(count: int = 20_000) -> float:
    tasks.no_op.start_many((number,) for number in range(count))
    with stage.worker():
        stage.until_count("succeeded", count)
    return count / stage.seconds_at_work()


def steps(count: int = 1_000) -> float:
    tasks.steps.start_many([(10,)] * count)
    with stage.worker():
        stage.until_count("succeeded", count)
    assert stage.one("SELECT count(*) FROM durable_tasks_step") == count * 10
    return count * 10 / stage.seconds_at_work()


def wake_ups(count: int = 1_000) -> float:
    tasks.waiter.start_many((number,) for number in range(count))
    with stage.worker():
        stage.until_count("waiting", count)
        began = stage.one("SELECT clock_timestamp()")
        for number in range(count):
            emit(tasks.Ping(number=number))
        stage.until_count("succeeded", count)
    ended = stage.one("SELECT max(finished_at) FROM durable_tasks_execution")
    return count / float((ended - began).total_seconds())


def fan_out(count: int) -> tuple[float, int]:
    """The seconds that `ctx.map` over this many children takes, and the parent's runs."""
    handle = tasks.fan_out.start(count)
    with stage.worker() as log:
        assert handle.result(stage.PATIENCE) == count
        parent_runs = log.read_text().count("parent ran")
    return stage.seconds_at_work(), parent_runs
