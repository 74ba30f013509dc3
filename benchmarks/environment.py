"""Run the benchmark in its own virtual environment, which keeps the peers out of `.venv`."""

import hashlib
import os
import sys
from pathlib import Path

from scripts.checkout import DEV, ROOT, dev_folder
from scripts.entry import run_script
from scripts.environment import fingerprint
from scripts.errors import SetupError
from scripts.locks import lock
from scripts.processes import run_in_foreground

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
VENV = DEV / "bench-venv"
PYTHON = VENV / "bin" / "python"
STAMP = VENV / ".installed-from"


def install() -> None:
    wanted = hashlib.sha256(fingerprint().encode() + REQUIREMENTS.read_bytes()).hexdigest()
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text() == wanted:
        return
    print(f"Installing the peers into {VENV.relative_to(ROOT)} ...", file=sys.stderr)
    if run_in_foreground([sys.executable, "-m", "venv", VENV]):
        raise SetupError(f"could not create {VENV}. Delete it and run make again.")
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if run_in_foreground([PYTHON, *pip, "--requirement", REQUIREMENTS, "--editable", ROOT]):
        raise SetupError(f"pip could not install {REQUIREMENTS}. Fix what it says.")
    STAMP.write_text(wanted)


def main() -> int:
    if any(argument.partition("=")[0] == "--against" for argument in sys.argv[1:]):
        # It needs no peers.
        os.execv(sys.executable, [sys.executable, "-m", "benchmarks.against", *sys.argv[1:]])
    with lock(dev_folder() / "bench-venv.lock"):
        install()
    os.execv(PYTHON, [str(PYTHON), "-m", "benchmarks", *sys.argv[1:]])


if __name__ == "__main__":
    run_script(main)
