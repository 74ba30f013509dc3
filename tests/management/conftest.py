from io import StringIO

import pytest
from django.core.management import call_command


@pytest.fixture
def cli(db):
    """Runs `manage.py durable` and returns what it printed on standard output."""

    def run(*arguments, **options):
        out = StringIO()
        call_command("durable", *map(str, arguments), stdout=out, stderr=StringIO(), **options)
        return out.getvalue()

    return run
