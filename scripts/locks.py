"""File locks. The kernel frees them when their holder dies, so none is ever stale."""

import fcntl
from pathlib import Path
from typing import BinaryIO


def lock(path: Path) -> BinaryIO:
    """Wait for the lock. It is held until the returned file is closed."""
    file = path.open("ab")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def try_lock(path: Path) -> BinaryIO | None:
    """Like `lock`, but None at once if someone holds it."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
