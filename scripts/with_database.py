"""Run a command with DATABASE_URL set to an empty database that is dropped afterwards."""

import os
import sys

from scripts.entry import run_script
from scripts.errors import SetupError
from scripts.postgres import scratch_database
from scripts.processes import run_in_foreground


def main() -> int:
    command = sys.argv[1:]
    if not command:
        raise SetupError("name a command: python -m scripts.with_database COMMAND [ARGUMENT ...]")
    with scratch_database() as url:
        os.environ["DATABASE_URL"] = url
        return run_in_foreground(command)


if __name__ == "__main__":
    run_script(main)
