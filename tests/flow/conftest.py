import pytest

from durable_tasks.client import registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch, request):
    """The kit declares every trigger and cron that it knows, so none may outlive its test."""
    mine = {t.name: t for t in registry.tasks() if t.func.__module__ == request.module.__name__}
    monkeypatch.setattr(registry, "_tasks", mine)
    monkeypatch.setattr(registry, "_origins", {name: registry._origins[name] for name in mine})
