import pytest

from durable_tasks.storage.runs.claims import Scope
from durable_tasks.storage.upkeep import workers


@pytest.fixture
def register_worker(db):
    """Adds the row of a worker that has just beaten, and that will do nothing."""
    return lambda *tasks, queues=(): workers.register(
        Scope(queues=list(queues), task_names=[task.name for task in tasks]), concurrency=4
    )
