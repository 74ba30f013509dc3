import pytest
from django.core.management import call_command


@pytest.fixture(autouse=True)
def _quick(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    settings.BANK_DELAY_SECONDS = 0


@pytest.fixture
def run_worker(transactional_db):
    """Runs a real worker until nothing is due. It has its own connections, so tests commit."""
    return lambda: call_command("run_durable_worker", "--burst")
