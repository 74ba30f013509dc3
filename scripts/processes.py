"""Child processes that never outlive the script that started them."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from scripts.errors import SetupError

Command = Sequence[str | Path]
GRACE_SECONDS = 20.0


class Process:
    """A running command. `options` go to `subprocess.Popen`.

    By default it gets a session of its own: Ctrl-C then reaches only its owner, which can stop
    things in the right order (workers before their database).
    """

    def __init__(
        self,
        command: Command,
        *,
        stop_signal: signal.Signals = signal.SIGTERM,
        own_session: bool = True,
        **options: Any,
    ) -> None:
        self._stop_signal = stop_signal
        self._own_session = own_session
        try:
            self._child = subprocess.Popen(command, start_new_session=own_session, **options)
        except OSError as error:
            raise SetupError(f"cannot run {str(command[0])!r}: {error.strerror}.") from error
        self.pid = self._child.pid
        # Its input ends only when this process dies, even by SIGKILL, which runs no clean-up.
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -s {stop_signal.name[3:]} {self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self.wait(0) is None

    def wait(self, timeout: float | None = None) -> int | None:
        """Its exit status as a shell reports it, or None if it is still running."""
        try:
            status = self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        self._release()
        return status if status >= 0 else 128 - status

    def stop(self, how: signal.Signals | None = None) -> None:
        """Signal it and wait for its end. It is killed if that takes too long."""
        self._child.send_signal(how or self._stop_signal)
        if self.wait(GRACE_SECONDS) is None:
            self._child.kill()
            self.wait()

    def _release(self) -> None:
        """Runs once, right after the end, before the pid can belong to someone else."""
        if self._tether.returncode is not None:
            return
        self._tether.kill()
        self._tether.communicate()
        if self._own_session:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


def run_in_foreground(command: Command) -> int:
    """Run a command on this terminal and return its exit status.

    If this script is told to stop, the command gets one SIGINT, the signal on which pytest and
    other Python programs clean up.
    """
    on_terminal = _owns_terminal()
    with Process(command, stop_signal=signal.SIGINT, own_session=not on_terminal) as process:
        previous = signal.getsignal(signal.SIGINT)
        if on_terminal:
            # Ctrl-C reaches the command directly, and a debugger or a shell may carry on.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            status = process.wait()
        finally:
            if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
                signal.signal(signal.SIGINT, previous)
    assert status is not None
    return status


def _owns_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
