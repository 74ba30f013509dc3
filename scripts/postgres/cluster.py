"""One PostgreSQL server and its data."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, Self

from scripts.checkout import write_private
from scripts.errors import SetupError
from scripts.locks import try_lock
from scripts.postgres.account import server_account
from scripts.postgres.binaries import Binaries, find_binaries
from scripts.processes import GRACE_SECONDS, Process

HOST = "127.0.0.1"
SUPERUSER = "postgres"
DEFAULT_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",  # A socket's path is limited to about 100 bytes.
    "max_connections": "300",
    "fsync": "on",
    "timezone": "UTC",
}
START_SECONDS = 120.0
PORT_ATTEMPTS = 5


class Cluster:
    """A server on loopback, behind a random password, with everything it has in `folder`.

    As a context manager it is initialised and started, then stopped. `settings` are server
    parameters, read at each start. Only one `Cluster` may use a folder at a time.
    """

    def __init__(
        self,
        folder: Path,
        *,
        binaries: Binaries | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder.resolve()
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self.binaries = binaries or find_binaries()
        self.settings = {**DEFAULT_SETTINGS, **(settings or {})}
        self.account = server_account()
        self.port: int | None = None
        self._password_file = self.folder / "password"
        self._server: Process | None = None

    def __enter__(self) -> Self:
        self.init()
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def password(self) -> str:
        return self._password_file.read_text()

    @property
    def running(self) -> bool:
        return self._server is not None and self._server.running

    def url(self, database: str = "postgres") -> str:
        """The superuser's URL. It stays the same when this object restarts the server."""
        if self.port is None:
            raise SetupError(f"the cluster in {self.folder} has no port yet. Call start() first.")
        return f"postgres://{SUPERUSER}:{self.password}@{HOST}:{self.port}/{database}"

    def init(self) -> None:
        """Create the data folder, unless it exists."""
        if self.data.exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o711)
        write_private(self._password_file, secrets.token_hex(16))
        self.account.own(self._password_file)
        # Renamed once complete, so that an interrupted initdb is never taken for a cluster.
        draft = self.folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        self.account.own(draft)
        self.run(
            "initdb",
            f"--pgdata={draft}",
            f"--username={SUPERUSER}",
            f"--pwfile={self._password_file}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )
        draft.rename(self.data)

    def start(self) -> None:
        """Return once the server accepts connections."""
        if self.running:
            return
        self._check_data()
        # Someone else can take a free port before the server binds it.
        for _ in range(PORT_ATTEMPTS):
            port = self.port or free_port()
            log_start = self.log.stat().st_size if self.log.exists() else 0
            if self._launch(port):
                self.port = port
                return
            complaint = self.log.read_bytes()[log_start:].decode(errors="replace")
            if "could not bind" not in complaint:
                break
        raise SetupError(f"PostgreSQL did not start in {self.folder}:\n{complaint.strip()}")

    def stop(self) -> None:
        """Shut down cleanly, ending every session."""
        if self._server:
            self._server.stop()

    def crash(self) -> None:
        """End the server with no checkpoint, so that the next start recovers from the WAL."""
        if self._server:
            self._server.stop(signal.SIGQUIT)

    def run(self, program: str, *arguments: str | Path) -> str:
        """Run one of PostgreSQL's programs as the server's account, and return its output."""
        answer = self.account.run([self.binaries.folder / program, *arguments])
        if answer.returncode != 0:
            raise SetupError(f"{program} failed in {self.folder}:\n{answer.stderr.strip()}")
        return answer.stdout

    def _check_data(self) -> None:
        version_file = self.data / "PG_VERSION"
        if not version_file.exists():
            raise SetupError(f"{self.data} holds no cluster. Call init() first.")
        version = int(version_file.read_text())
        if version != self.binaries.version:
            raise SetupError(
                f"{self.data} was made by PostgreSQL {version}, but {self.binaries.folder} holds "
                f"{self.binaries.version}. Set POSTGRES_BIN to the programs of version {version}, "
                f"or delete {self.folder} to start with no data."
            )

    def _launch(self, port: int) -> bool:
        parameters = [f"--{name}={value}" for name, value in self.settings.items()]
        with end_abandoned_server(self.folder) as alive, self.log.open("ab") as log:
            self._server = Process(
                [self.binaries.folder / "postgres", "-D", self.data, "-p", str(port), *parameters],
                stop_signal=signal.SIGINT,  # On SIGTERM it would wait for its clients to leave.
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[alive.fileno()],
                **self.account.process_options(),
            )
        try:
            return self._wait_until_ready(self._server)
        except BaseException:
            self.crash()
            raise

    def _wait_until_ready(self, server: Process) -> bool:
        deadline = time.monotonic() + START_SECONDS
        while server.wait(0.02) is None:
            if {"ready", "standby"} & set(_pid_file_lines(self.folder)):
                return True
            if time.monotonic() > deadline:
                raise SetupError(f"PostgreSQL is not ready after {START_SECONDS}s. See {self.log}.")
        return False


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def end_abandoned_server(folder: Path) -> BinaryIO:
    """Stop a server that a killed run left in this cluster's folder, and return its lock.

    Every process of a server inherits that lock. So it tells whether one is alive, which the pid
    file cannot: by now that pid may belong to something else.
    """
    path = folder / "server.lock"
    alive = try_lock(path)
    if alive is None and (lines := _pid_file_lines(folder)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(lines[0]), signal.SIGQUIT)
    deadline = time.monotonic() + GRACE_SECONDS
    while alive is None:
        if time.monotonic() > deadline:
            raise SetupError(f"an earlier server still runs in {folder}. End its processes.")
        time.sleep(0.05)
        alive = try_lock(path)
    (folder / "data" / "postmaster.pid").unlink(missing_ok=True)
    return alive


def _pid_file_lines(folder: Path) -> list[str]:
    try:
        text = (folder / "data" / "postmaster.pid").read_text(errors="replace")
    except FileNotFoundError:
        return []
    return [line.strip() for line in text.splitlines()]
