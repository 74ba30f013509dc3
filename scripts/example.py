"""Set up and run the example project, for `make demo` and `make serve`."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import django
from django.core.management import call_command

from scripts.checkout import ROOT
from scripts.processes import Process


def set_up(variables: Mapping[str, str]) -> None:
    """Configure this process and its children with these variables, and migrate."""
    os.environ.update(variables, DJANGO_SETTINGS_MODULE="example_project.settings")
    django.setup()
    call_command("migrate", verbosity=0)


def manage(*arguments: str, **options: Any) -> Process:
    """Start `manage.py` in the background."""
    command = [sys.executable, "-u", str(ROOT / "manage.py"), *arguments]
    return Process(command, stdin=subprocess.DEVNULL, **options)


def site(*arguments: str, **options: Any) -> Process:
    """Start the site under uvicorn, which gets the arguments."""
    command = [sys.executable, "-m", "uvicorn", "example_project.asgi:application", *arguments]
    # Open pages poll every second, and a log of that would bury the worker's lines.
    command += ["--lifespan=off", "--log-level=warning"]
    # On any other signal, uvicorn waits for open streams to end. The site keeps nothing in memory.
    return Process(
        command, stop_signal=signal.SIGKILL, cwd=ROOT, stdin=subprocess.DEVNULL, **options
    )
