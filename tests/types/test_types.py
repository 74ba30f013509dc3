"""Both checkers read the files in `cases/` as a user's code.

There, `assert_type` holds what must be inferred, and a `type: ignore` with a `pyright: ignore`
holds what must be an error: each checker is set to report an ignore that it did not need.
"""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CASES = sorted(HERE.glob("cases/*.py"))


def check(*command):
    return subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True
    )


def test_mypy_infers_and_refuses_what_the_cases_say():
    done = check("mypy", "--config-file", HERE / "mypy.ini", *CASES)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"in {len(CASES)} source files" in done.stdout


def test_pyright_infers_and_refuses_what_the_cases_say():
    done = check("pyright", "--project", HERE, "--pythonpath", sys.executable, "--outputjson")

    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    problems = [
        f"{Path(found['file']).name}:{found['range']['start']['line'] + 1}: {found['message']}"
        for found in report["generalDiagnostics"]
    ]
    assert not problems, "\n".join(problems)
    assert report["summary"]["filesAnalyzed"] == len(CASES)
