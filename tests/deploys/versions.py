"""Swapping one version of a project's code for the next, inside one process."""

import sys
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from textwrap import dedent

from tests.support.engine.registries import empty_registries

PREAMBLE = """
from dataclasses import dataclass
from durable_tasks import *
from tests.support.notes import note, notes

class Paid(Event, name="paid"):
    order: int = 1

class Refunded(Event, name="refunded"):
    order: int = 1

class Disputed(Event, name="disputed"):
    order: int = 1
"""


def write_module(folder, source, name="shop"):
    folder.mkdir()
    path = folder / f"{name}.py"
    path.write_text(PREAMBLE + dedent(source))
    return path


@contextmanager
def loaded(path, name):
    """The module as the only code that this process has."""
    spec = spec_from_file_location(name, path)
    module = sys.modules[name] = module_from_spec(spec)
    try:
        with empty_registries():
            exec(compile(path.read_text(), path, "exec"), vars(module))
            yield module
    finally:
        del sys.modules[name]
