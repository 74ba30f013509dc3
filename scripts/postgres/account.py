"""The operating-system user that runs PostgreSQL's programs."""

import os
import pwd
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.errors import SetupError
from scripts.processes import Command


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @property
    def is_borrowed(self) -> bool:
        return self.uid != os.geteuid()

    def process_options(self) -> dict[str, Any]:
        """`subprocess` options that run a program as this user, clear of any PG* settings."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        options: dict[str, Any] = {
            "cwd": "/",  # The current folder may be closed to this user.
            "env": env | {"LC_ALL": "C"},
            "stdin": subprocess.DEVNULL,
        }
        if self.is_borrowed:
            options |= {"user": self.uid, "group": self.gid, "extra_groups": []}
        return options

    def run(self, command: Command) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", **self.process_options()
        )

    def can_enter(self, folder: Path) -> bool:
        return self.run(["/bin/sh", "-c", 'cd "$0"', folder]).returncode == 0

    def own(self, path: Path) -> None:
        if self.is_borrowed:
            os.chown(path, self.uid, self.gid)


def server_account() -> Account:
    """The current user. PostgreSQL refuses root, so root borrows an unprivileged one."""
    if os.geteuid() != 0:
        return Account(os.geteuid(), os.getegid())
    for name in ("postgres", "nobody", "daemon"):
        try:
            user = pwd.getpwnam(name)
        except KeyError:
            continue
        return Account(user.pw_uid, user.pw_gid)
    raise SetupError(
        "PostgreSQL refuses to run as root, and this machine has no user 'postgres', 'nobody' or "
        "'daemon' to run it. Run `useradd --system postgres`, or set DATABASE_URL."
    )
