"""The kit as a new project meets it: its own settings, its own test runner, several databases."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from django.db import connection

import durable_tasks

SETTINGS = """
SECRET_KEY = "fresh"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "durable_tasks"]
DATABASES = {databases!r}
DURABLE_TASKS = {{"DATABASE": {alias!r}}}
"""

WORKFLOWS = """
from django.contrib.auth.models import Group
from django.db import IntegrityError, transaction
from durable_tasks import Event, task

class Decided(Event):
    pass

def create_group(alias):
    groups = Group.objects.using(alias)
    with transaction.atomic(alias, durable=True):
        groups.create(name="first")
        transaction.on_commit(lambda: groups.create(name="committed"), alias)
    try:
        groups.create(name="first")
    except IntegrityError:
        return groups.count()

@task
def approval(ctx, aliases=()):
    counts = [ctx.step("create", create_group, alias) for alias in aliases]
    return counts, ctx.wait_for_any("race", decision=Decided, timeout="24h").key

@task
def broken(ctx):
    ctx.step("divide", divmod, 1, 0)
"""

PYTEST_TESTS = """
from workflows import approval, broken

def test_a_day_passes(durable):
    handle = approval.start()
    durable.advance("24h")
    assert handle.result() == ([], "timeout")

def test_misspelt(durable):
    durable.stub_step("craete")
    durable.crash_after("pay")
    approval.start(["default"])
    durable.drain()

def test_broken(durable):
    handle = broken.start()
    durable.drain()
    assert handle.status() == "succeeded"
"""

DJANGO_TESTS = """
from django.test import TestCase
from durable_tasks.testing import DurableTestMixin
from workflows import approval

class Approval(DurableTestMixin, TestCase):
    databases = "__all__"

    def test_a_day_passes(self):
        handle = approval.start(["default", "engine"])
        self.durable.advance("24h", replay_each_step=True)
        self.assertEqual(handle.result(), ([2, 2], "timeout"))

    def test_misspelt(self):
        self.durable.stub_step("craete")
"""


@pytest.fixture
def run_in_project(tmp_path):
    keys = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT", "OPTIONS")
    postgresql = {key: connection.settings_dict[key] for key in keys}
    postgresql["TEST"] = {"NAME": f"test_durable_fresh_{os.getpid()}", "DEPENDENCIES": []}

    def run(command, tests, alias, **other_databases):
        databases = {alias: postgresql, **other_databases}
        (tmp_path / "settings.py").write_text(SETTINGS.format(databases=databases, alias=alias))
        (tmp_path / "workflows.py").write_text(WORKFLOWS)
        (tmp_path / "test_it.py").write_text(tests)
        package = str(Path(durable_tasks.__file__).parents[1])
        return subprocess.run(
            [sys.executable, "-m", *command],
            cwd=tmp_path,
            env=os.environ | {"DJANGO_SETTINGS_MODULE": "settings", "PYTHONPATH": package},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout

    return run


def test_under_pytest_the_fixture_needs_no_set_up(run_in_project):
    output = run_in_project(["pytest", "-rA"], PYTEST_TESTS, "default")

    assert "PASSED test_it.py::test_a_day_passes" in output
    assert "2 failed, 1 passed" in output
    assert (
        "Never reached: stub_step('craete'), crash_after('pay'). The steps that ran: 'create'."
    ) in output
    assert "workflows.broken, step 'divide':\nTraceback" in output


def test_under_django_s_runner_with_the_engine_on_a_second_alias(run_in_project):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    output = run_in_project(["django", "test", "--noinput"], DJANGO_TESTS, "engine", default=sqlite)

    assert "Ran 2 tests" in output
    assert "FAILED (failures=1)" in output, output
    assert "FAIL: test_misspelt" in output
    assert "Never reached: stub_step('craete')" in output
