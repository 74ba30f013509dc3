import pytest

from durable_tasks.storage import workers
from durable_tasks.storage.claims import Scope


@pytest.fixture
def register_worker(db):
    """Adds the row of a worker that has just beaten, and that will do nothing."""
    return lambda *tasks, queues=(): workers.register(
        Scope(queues=list(queues), task_names=[task.name for task in tasks]), concurrency=4
    )
