"""Noticing that the project's code has changed, with Django's autoreloader."""

import threading
from collections.abc import Callable

from django.utils import autoreload


def watch(on_change: Callable[[], None]) -> None:
    """Call `on_change`, on a thread of its own, whenever `runserver` would restart."""

    def keep_watching() -> None:
        while True:
            try:
                autoreload.get_reloader().run(threading.main_thread())
            except SystemExit:  # How the autoreloader asks for a restart.
                on_change()

    threading.Thread(target=keep_watching, name="durable-reload", daemon=True).start()
