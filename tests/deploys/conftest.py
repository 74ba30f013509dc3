import json
from contextlib import ExitStack, suppress
from io import StringIO
from itertools import count

import pytest
from django.core.management import CommandError, call_command

from tests.deploys.versions import loaded, write_module


@pytest.fixture
def deploy(tmp_path):
    """Replaces all tasks and events by those of this source, and returns its module."""
    numbers = count(1)
    with ExitStack() as running:

        def replace(source, module="shop"):
            running.close()
            path = write_module(tmp_path / f"version-{next(numbers)}", source, module)
            return running.enter_context(loaded(path, module))

        yield replace


@pytest.fixture
def findings(db):
    """What `check-replay` finds, as (breaks, key, message)."""

    def check():
        out = StringIO()
        with suppress(CommandError):
            call_command("durable", "check-replay", "--json", stdout=out, stderr=StringIO())
        found = json.loads(out.getvalue())["findings"]
        return [(each["breaks"], each["key"], each["message"]) for each in found]

    return check
