"""Where a checkout keeps its development state."""

import os
import secrets
from pathlib import Path

from scripts.locks import lock

ROOT = Path(__file__).resolve().parent.parent
DEV = ROOT / ".dev"


def dev_folder() -> Path:
    DEV.mkdir(exist_ok=True)
    return DEV


def write_private(path: Path, text: str) -> None:
    """Write a file that other users can never read, not even for a moment."""
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def kept_secret(name: str) -> str:
    """A random token, made on first use and the same from then on."""
    path = dev_folder() / name
    with lock(DEV / "secrets.lock"):
        if not path.exists() or not path.read_text():
            write_private(path, secrets.token_hex(16))
        return path.read_text().strip()
