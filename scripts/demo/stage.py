"""The demo's worker, and its ways of narrating, waiting and checking."""

import os
import signal
import time
from collections.abc import Callable
from typing import IO, NoReturn, Self

from scripts import example
from scripts.errors import SetupError
from scripts.processes import Process

LEASE_SECONDS = 3
PATIENCE_SECONDS = 60


class Stage:
    def __init__(self, log: IO[bytes]) -> None:
        self._log = log
        self._worker: Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if self._worker:
            # After a failure it may be deep in a step, and an orderly stop would wait for that.
            self._worker.stop(signal.SIGKILL if failure else None)

    def start_worker(self, *, bank_delay: float = 0) -> None:
        env = os.environ | {"BANK_DELAY_SECONDS": str(bank_delay)}
        self._worker = example.manage(
            "run_durable_worker", env=env, stdout=self._log, stderr=self._log
        )
        self.say(f"A worker starts (pid {self._worker.pid}).")

    def kill_worker(self) -> None:
        assert self._worker
        self._worker.stop(signal.SIGKILL)
        self.say(f"kill -9 {self._worker.pid}")

    def announce(self, title: str) -> None:
        print(f"\n{title}\n{'-' * len(title)}", flush=True)

    def say(self, text: str = "") -> None:
        print(f"  {text}".rstrip(), flush=True)

    def wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self._worker and not self._worker.running:
                self._fail(f"the worker ended with status {self._worker.wait()} before {what}")
            if time.monotonic() > deadline:
                self._fail(f"waited {PATIENCE_SECONDS}s for {what}")
            time.sleep(0.05)

    def check(self, what: str, actual: object, expected: object) -> None:
        if actual != expected:
            self._fail(f"{what} is {actual!r}, but should be {expected!r}")
        self.say(f"ok  {what}: {actual}")

    def _fail(self, problem: str) -> NoReturn:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        raise SetupError(f"the demo failed: {problem}. The worker's log:\n{log}")
