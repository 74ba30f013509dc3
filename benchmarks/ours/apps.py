from importlib import import_module

from django.apps import AppConfig

import durable_tasks


class OursConfig(AppConfig):
    name = "benchmarks.ours"

    def ready(self) -> None:
        # A revision that is compared with may have no async bodies.
        if hasattr(durable_tasks, "AsyncContext"):
            import_module("benchmarks.ours.async_tasks")
