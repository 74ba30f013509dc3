"""Run this checkout's scripts on the package as it was at another revision."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from scripts.checkout import ROOT
from scripts.errors import SetupError
from scripts.processes import Process

PACKAGE = "durable_tasks"


class Revision(NamedTuple):
    name: str
    # Holds the package. Everything else is imported from this checkout.
    folder: Path

    def environment(self, **variables: str) -> dict[str, str]:
        """For a Python process, and those that it starts."""
        # PG* variables describe some other server, and every client would obey them.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        path = os.pathsep.join([str(self.folder), str(ROOT)])
        # Without the safe path, `python -m` would look in the current folder first.
        return inherited | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"} | variables

    def start(self, *command: str | Path, variables: dict[str, str], **options: Any) -> Process:
        """Start `python -m` with this command. `options` go to `Process`."""
        return Process(
            [sys.executable, "-m", *command],
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            **options,
        )


WORKING_TREE = Revision("the working tree", ROOT)


@contextlib.contextmanager
def exported(name: str | None) -> Iterator[Revision]:
    """That revision for the length of the block, or the working tree for None."""
    if name is None:
        yield WORKING_TREE
        return
    command = ["git", "archive", "--end-of-options", name, PACKAGE]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    except OSError as error:
        raise SetupError(f"cannot run git: {error.strerror}. Install it.") from error
    if archive.returncode:
        raise SetupError(
            f"git cannot export {name!r}: {archive.stderr.decode(errors='replace').strip()}\n"
            "Name a commit of this repository. In a shallow clone, run `git fetch --unshallow`."
        )
    with tempfile.TemporaryDirectory(prefix="durable-tasks-revision-") as folder:
        subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive.stdout, check=True)
        revision = Revision(name, Path(folder))
        _require_first_on_path(revision)
        yield revision


def _require_first_on_path(revision: Revision) -> None:
    """An installed copy that won the import would be compared with itself, and always agree."""
    ask = f"from importlib.util import find_spec; print(find_spec({PACKAGE!r}).origin)"
    found = subprocess.check_output(
        [sys.executable, "-c", ask], env=revision.environment(), text=True
    ).strip()
    if not Path(found).is_relative_to(revision.folder):
        raise SetupError(f"Python imports {found} in place of {revision.name}. Use `.venv`.")
