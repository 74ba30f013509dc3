import pytest

from durable_tasks import task
from tests.side.conftest import live, settle  # noqa: F401
from tests.support.engine.registries import own_tasks


@pytest.fixture
def start():
    """Makes a task of a test's own function, and starts it."""
    with own_tasks():
        yield lambda body, *args, **options: task(name="body", **options)(body).start(*args)
