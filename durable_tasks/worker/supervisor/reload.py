"""Noticing that the project's code has changed, with Django's autoreloader."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from django.utils import autoreload

logger = logging.getLogger("durable_tasks")


def stop_when_stale(started_at: float, stop: Callable[[], None]) -> None:
    """Call `stop` once a file that `runserver` would restart for is newer than this process."""

    def watch() -> None:
        try:
            _SinceStart(started_at).run(threading.main_thread())
        except SystemExit:  # How the autoreloader asks for a restart.
            stop()

    _in_background(watch)


def on_each_change(react: Callable[[], None]) -> None:
    """Call `react` for every change, and log nothing."""

    class Quiet(autoreload.StatReloader):
        def notify_file_changed(self, path: object) -> None:
            react()

    _in_background(lambda: Quiet().run(threading.main_thread()))


class _SinceStart(autoreload.StatReloader):
    """Django's own takes its first look as the truth, so it misses a save during start-up."""

    def __init__(self, started_at: float) -> None:
        super().__init__()
        self._started_at = started_at
        self._seen: set[Path] = set()

    def snapshot_files(self) -> Iterator[tuple[Path, float]]:
        for path, modified_at in super().snapshot_files():
            if path not in self._seen:
                self._seen.add(path)
                if self._saved_since_start(path):
                    self.notify_file_changed(path)
            yield path, modified_at

    def notify_file_changed(self, path: Path) -> None:  # type: ignore[override]
        # Django's own line goes to a logger that the worker leaves as the project has it.
        handled = autoreload.file_changed.send(sender=self, file_path=path)
        if not any(result for _, result in handled):
            logger.info("%s changed, reloading.", path)
            raise SystemExit

    def _saved_since_start(self, path: Path) -> bool:
        # A rename keeps the mtime. A time in the future would restart every process for ever.
        with suppress(OSError):
            return self._started_at < path.stat().st_ctime <= time.time()
        return False


def _in_background(watch: Callable[[], None]) -> None:
    threading.Thread(target=watch, name="durable-reload", daemon=True).start()
