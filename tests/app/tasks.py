"""Gives a worker process the tasks of the test module that started it."""

import os
from importlib import import_module

for module in os.environ.get("TEST_IMPORTS", "").split():
    import_module(module)
