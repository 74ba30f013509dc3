from importlib import import_module

from django.apps import AppConfig

import durable_tasks


class OursConfig(AppConfig):
    name = "benchmarks.ours"

    def ready(self) -> None:
        # A revision that is compared with may have no async bodies, or no streams.
        for needed, module in (("AsyncContext", "async_tasks"), ("Chunk", "talking_tasks")):
            if hasattr(durable_tasks, needed):
                import_module(f"benchmarks.ours.{module}")
