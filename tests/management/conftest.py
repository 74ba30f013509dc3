import pytest

from tests.support.cli import printed


@pytest.fixture
def cli(db):
    """Runs `manage.py durable` and returns what it printed on standard output."""
    return printed
