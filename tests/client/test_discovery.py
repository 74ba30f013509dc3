"""Importing and finding tasks, each time in a fresh interpreter."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support.processes import ROOT

SET_UP = """
import django
from django.conf import settings

settings.configure(
    INSTALLED_APPS=["durable_tasks", "shop"],
    DATABASES={{"default": {{"ENGINE": "django.db.backends.postgresql"}}}},
    DURABLE_TASKS={durable_tasks!r},
)
django.setup()
"""

A_TASK = """
from durable_tasks import task

@task
def job(ctx):
    pass

print(job.name)
"""


@pytest.fixture
def run(tmp_path):
    """Runs a script beside these files, and returns its exit code and all that it printed."""

    def run(script, files=None):
        for name, text in {"shop/__init__.py": "", **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(dedent(text))
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        done = subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, done.stdout

    return run


def test_tasks_can_be_declared_before_django_is_set_up(run):
    script = "import early; from django.conf import settings; assert not settings.configured"

    assert run(script, {"early.py": A_TASK}) == (0, "early.job\n")


def test_tasks_workflows_and_imports_are_discovered_as_modules_or_packages(run):
    code, output = run(
        SET_UP.format(durable_tasks={"IMPORTS": ["elsewhere"]}),
        {
            "shop/tasks.py": A_TASK,
            "shop/workflows/__init__.py": A_TASK,
            "shop/workflows/orders/__init__.py": "",
            "shop/workflows/orders/refunds.py": A_TASK,
            "shop/workflows/test_orders.py": "raise AssertionError('a test was imported')",
            "shop/unrelated.py": A_TASK,
            "elsewhere.py": A_TASK,
        },
    )

    assert code == 0, output
    assert sorted(output.split()) == [
        "elsewhere.job",
        "shop.tasks.job",
        "shop.workflows.job",
        "shop.workflows.orders.refunds.job",
    ]


def test_a_broken_import_in_a_tasks_module_is_not_hidden(run):
    code, output = run(SET_UP.format(durable_tasks={}), {"shop/tasks.py": "import not_installed"})

    assert code != 0
    assert "No module named 'not_installed'" in output


def test_a_missing_module_in_imports_is_reported_with_the_setting_s_name(run):
    check = "from django.core.management import call_command; call_command('check')"

    code, output = run(SET_UP.format(durable_tasks={"IMPORTS": ["shop.jbos"]}) + check)

    assert code != 0
    assert "DURABLE_TASKS['IMPORTS']" in output
    assert "shop.jbos" in output


@pytest.mark.parametrize("models", ["", "import shop.tasks"])
def test_two_functions_from_one_factory_are_an_error_whoever_imports_them(run, models):
    factory = """
        from durable_tasks import task

        def make(number):
            @task
            def job(ctx):
                return number
            return job

        one, two = make(1), make(2)
    """

    code, output = run(
        SET_UP.format(durable_tasks={}), {"shop/tasks.py": factory, "shop/models.py": models}
    )

    assert code != 0
    assert "Two functions are both the task" in output


def test_reloading_a_module_redefines_its_tasks(run):
    script = "import importlib, early; importlib.reload(early)"

    assert run(script, {"early.py": A_TASK}) == (0, "early.job\nearly.job\n")
