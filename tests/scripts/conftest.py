import shutil
import subprocess
import sys

import pytest

from scripts.checkout import ROOT
from scripts.postgres import temporary_cluster


@pytest.fixture(scope="package")
def server():
    """A running cluster, shared by the tests that do not stop it."""
    with temporary_cluster() as cluster:
        yield cluster


@pytest.fixture
def checkout(tmp_path):
    """A copy of the scripts at an awkward path, with a `.dev/` of its own."""
    root = tmp_path / "a checkout" / ("long" * 40)
    shutil.copytree(ROOT / "scripts", root / "scripts")
    shutil.copy(ROOT / "Makefile", root)
    return root


@pytest.fixture
def python():
    """Starts Python in a session of its own, away from any terminal, and ends it afterwards."""
    started = []

    def start(*arguments, cwd=ROOT):
        started.append(
            subprocess.Popen(
                [sys.executable, "-u", *arguments],
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.terminate()
