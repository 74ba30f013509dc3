"""Find PostgreSQL's server programs."""

import glob
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from scripts.conda_forge import fetch
from scripts.errors import SetupError
from scripts.postgres.account import server_account
from scripts.postgres.folders import kept_root

MINIMUM_VERSION = 14
# Packagers keep the server off PATH so that several versions can be installed at once.
USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",  # Debian, Ubuntu
    "/usr/pgsql-*/bin",  # RHEL, Fedora
    "/usr/libexec/postgresql*",  # Alpine
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
    "/usr/local/pgsql/bin",
)


@dataclass(frozen=True)
class Binaries:
    folder: Path
    version: int


def find_binaries() -> Binaries:
    """Those named by POSTGRES_BIN, else installed ones, else conda-forge's."""
    choice = os.environ.get("POSTGRES_BIN")
    if not choice and (installed := installed_binaries()):
        return installed
    if not choice or choice == "conda-forge":
        return _require(_fetch(), "Run `make clean` to fetch it again.")
    return _require(
        Path(choice).resolve(),
        "Set POSTGRES_BIN to the folder that holds `postgres` and `initdb`, or to 'conda-forge'.",
    )


def installed_binaries() -> Binaries | None:
    """The first usable ones on PATH or named by pg_config, else the newest in a usual place."""
    for folder in _preferred_folders():
        if found := _usable(folder):
            return found
    folders = (Path(name) for pattern in USUAL_PLACES for name in glob.glob(pattern))
    return max(filter(None, map(_usable, folders)), key=lambda each: each.version, default=None)


def _preferred_folders() -> Iterator[Path]:
    for entry in os.get_exec_path():
        if program := shutil.which("postgres", path=entry):
            yield Path(program).resolve().parent
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            yield Path(answer.stdout.strip())


def _usable(folder: Path) -> Binaries | None:
    try:
        return _require(folder)
    except SetupError:
        return None


def _require(folder: Path, fix: str = "") -> Binaries:
    # Run as the server's account: root can see programs that it cannot.
    for program in ("initdb", "postgres"):
        try:
            answer = server_account().run([folder / program, "--version"])
        except OSError as error:
            raise SetupError(f"cannot run {folder / program}: {error.strerror}. {fix}") from error
        match = re.search(r"\(PostgreSQL\) (\d+)", answer.stdout)
        if not match:
            raise SetupError(f"{folder / program} does not work: {answer.stderr.strip()} {fix}")
        version = int(match[1])
        if version < MINIMUM_VERSION:
            raise SetupError(
                f"{folder} holds PostgreSQL {version}; {MINIMUM_VERSION} or later is needed. {fix}"
            )
    return Binaries(folder, version)


def _fetch() -> Path:
    otherwise = f"install PostgreSQL {MINIMUM_VERSION} or later, or set DATABASE_URL"
    return fetch(f"postgresql >={MINIMUM_VERSION}", kept_root() / "postgresql", otherwise)
