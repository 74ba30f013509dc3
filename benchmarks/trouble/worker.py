"""A default worker that is killed when it passes a memory cap, as a container's would be."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path

from django.test import override_settings

from benchmarks.background import Background
from benchmarks.ours.stage import WORKER
from durable_tasks import conf
from scripts.postgres.cluster import HOST, free_port
from scripts.processes import Process


class CappedWorker:
    def __init__(self, running: Background, port: int, cap_mb: int) -> None:
        self.pid = running.process.pid
        self.peak_mb = 0.0
        self._running = running
        self._port = port
        self._cap_mb = cap_mb

    @property
    def problem(self) -> str | None:
        if self.peak_mb > self._cap_mb:
            return f"the worker passed {self._cap_mb:,} MB"
        if (status := self._running.process.wait(0)) is not None:
            return f"the worker exited with status {status}"
        return None

    def health(self) -> int:
        # No proxy from the environment: this is a loopback address.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{HOST}:{self._port}", timeout=5) as answer:
                return int(answer.status)
        except urllib.error.HTTPError as refusal:
            return refusal.code

    def threads(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/task").iterdir()))

    def watch(self, over: threading.Event) -> None:
        # A process that has ended has no figures.
        with contextlib.suppress(OSError, IndexError):
            while not over.wait(0.02):
                self.peak_mb = self._running.peak_mib() * 2**20 / 1e6
                if self.peak_mb > self._cap_mb:
                    os.kill(self.pid, signal.SIGKILL)
                    return


@contextlib.contextmanager
def capped_worker(log: Path, cap_mb: int, settings: Mapping[str, int]) -> Iterator[CappedWorker]:
    port, over = free_port(), threading.Event()
    with (
        log.open("ab") as file,
        Process(
            [*WORKER, f"--health-port={port}"],
            stop_signal=signal.SIGKILL,
            env=os.environ | {"TROUBLE_DURABLE_TASKS": json.dumps(_known(settings))},
            stdout=file,
            stderr=subprocess.STDOUT,
        ) as process,
    ):
        worker = CappedWorker(Background(process, log), port, cap_mb)
        watcher = threading.Thread(target=worker.watch, args=[over])
        watcher.start()
        try:
            yield worker
            # So that the next worker need not wait for this one's lease to run out.
            process.stop(signal.SIGTERM)
        finally:
            over.set()
            watcher.join()


def _known(settings: Mapping[str, int]) -> Mapping[str, int]:
    """A revision from before a limit refuses its setting, and has no need of it."""
    with override_settings(DURABLE_TASKS=settings):
        return {} if conf.problems() else settings
