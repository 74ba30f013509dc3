"""Set up and run the example project, for `make demo` and `make serve`."""

import os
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
