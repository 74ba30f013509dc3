import pytest

from tests.support.engine.registries import own_tasks


@pytest.fixture(autouse=True)
def own_registry(request):
    """The kit declares every trigger and cron that it knows, so none may outlive its test."""
    with own_tasks(keep=lambda task: task.func.__module__ == request.module.__name__):
        yield
