"""Folders that the server's account can use, wherever the checkout is."""

import os
import shutil
import tempfile
from pathlib import Path

from scripts.checkout import DEV, dev_folder
from scripts.errors import SetupError
from scripts.locks import lock
from scripts.postgres.account import server_account

OUTSIDE_LINK = DEV / "outside"
OUTSIDE_PREFIX = "durable-tasks-kept-"
# conda-forge's programs have room for an install path of 255 bytes, file names included.
LONGEST_PATH = 180
# initdb passes its own path through a shell, in double quotes.
SHELL_CHARACTERS = frozenset('"$`\\\n')


def temporary_root() -> Path:
    """/var/tmp comes before /tmp, which is often in memory and would flatter benchmarks."""
    candidates = [name for name in (os.environ.get("TMPDIR"), "/var/tmp", "/tmp") if name]
    for name in candidates:
        folder = Path(name).resolve()
        if os.access(folder, os.W_OK) and _suits_postgres(folder):
            return folder
    raise SetupError(
        f"PostgreSQL can use none of {', '.join(candidates)}. "
        "Set TMPDIR to a writable folder that every user may enter."
    )


def kept_root() -> Path:
    """Where programs and data stay between runs: `.dev/`, or else a folder linked from it."""
    with lock(dev_folder() / "outside.lock"):
        if outside := _outside_folder():
            return outside
        if _suits_postgres(DEV):
            return DEV
        outside = Path(tempfile.mkdtemp(prefix=OUTSIDE_PREFIX, dir=temporary_root()))
        outside.chmod(0o711)
        OUTSIDE_LINK.unlink(missing_ok=True)
        OUTSIDE_LINK.symlink_to(outside)
        return outside


def remove_outside_folder() -> None:
    if outside := _outside_folder():
        shutil.rmtree(outside)


def is_own_folder(path: Path) -> bool:
    """In a shared temporary folder, anyone could have taken the name."""
    try:
        return not path.is_symlink() and path.is_dir() and path.stat().st_uid == os.geteuid()
    except OSError:
        return False


def _outside_folder() -> Path | None:
    if not OUTSIDE_LINK.is_symlink():
        return None
    target = OUTSIDE_LINK.readlink()
    return target if target.name.startswith(OUTSIDE_PREFIX) and is_own_folder(target) else None


def _suits_postgres(folder: Path) -> bool:
    return (
        len(os.fsencode(folder)) <= LONGEST_PATH
        and SHELL_CHARACTERS.isdisjoint(str(folder))
        and server_account().can_enter(folder)
    )
