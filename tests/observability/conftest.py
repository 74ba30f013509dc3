import pytest

from tests.observability.recording import Recording
from tests.support.engine.process_state import forget_receivers, fresh_middleware


@pytest.fixture
def telemetry(settings, monkeypatch):
    forget_receivers(monkeypatch)
    settings.DURABLE_TASKS = {"MIDDLEWARE": [f"{Recording.__module__}.Recording"]}
    (installed,) = fresh_middleware()
    return installed
