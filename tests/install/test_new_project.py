"""A stranger's first hour: install outside the checkout, then paste from the docs."""

import os
import subprocess
import sys
import tarfile
import zipfile

import environ
import pytest

from scripts.postgres import scratch_database
from tests.support.manual import samples
from tests.support.processes import ROOT

pytestmark = pytest.mark.timeout(600)

# Nothing of this checkout may reach the new project.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("DJANGO_SETTINGS_MODULE", "PYTHONPATH", "VIRTUAL_ENV")
}

STEPS = """

def post_card(approval_id): print("posted", approval_id)
def pay(approval_id): print("paid", approval_id)
def forward(approval_id, text): pass
def escalate(approval_id): pass
"""


def run(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder)
    return folder


def test_both_archives_hold_every_file_of_the_package(dist):
    tracked = set(run("git", "ls-files", "durable_tasks").split())
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        in_wheel = set(wheel.namelist())
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        in_sdist = {name.partition("/")[2] for name in sdist.getnames()}

    assert {name.rpartition(".")[2] for name in tracked} >= {"py", "pyi", "html", "css", "typed"}
    assert tracked - in_wheel == tracked - in_sdist == set()
    assert all(name.startswith(("durable_tasks/", "django_durable_tasks-")) for name in in_wheel)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_project_runs_the_race_and_the_tutorial(dist, tmp_path, source):
    python, site = tmp_path / "venv" / "bin" / "python", tmp_path / "site"
    package = next(dist.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(python, "-m", "pip", "install", "--quiet", package, "psycopg[binary]", cwd=tmp_path)
    site.mkdir()
    run(python, "-m", "django", "startproject", "mysite", site, cwd=tmp_path)

    def manage(*arguments):
        return run(python, "manage.py", *arguments, cwd=site)

    manage("startapp", "approvals")
    settings, workflows, tests, _ = samples(ROOT / "docs" / "getting-started.md")
    (site / "approvals" / "workflows.py").write_text(workflows)
    (site / "approvals" / "tests.py").write_text(tests)
    *race, start, decide = samples(ROOT / "README.md")[0].splitlines()
    (site / "approvals" / "tasks.py").write_text("\n".join(race) + STEPS)

    with scratch_database() as url:
        with (site / "mysite" / "settings.py").open("a") as file:
            file.write(
                f"{settings}\nDATABASES['default'].update({environ.Env.db_url_config(url)})\n"
            )
        manage("migrate")
        logs = []
        for line in (start, decide):
            manage("shell", "-c", f"from approvals.tasks import *\n{line}")
            logs.append(manage("run_durable_worker", "--burst"))

        assert "posted 42" in logs[0]
        assert "paid 42" in logs[1]
        assert "posted" not in logs[1]
        assert "succeeded" in manage("durable", "list")
        assert "Ran 2 tests" in manage("test")
