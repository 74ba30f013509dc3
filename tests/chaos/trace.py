"""What task code did and saw, in a file per worker process that no database fault can touch."""

import functools
import json
import os
from pathlib import Path
from typing import Any, NamedTuple


class Ran(NamedTuple):
    """A step's function began."""

    execution: str
    key: str
    # Unique to this call, and what the function returns.
    token: str
    atomic: bool
    pid: int
    # When the body called `ctx.step`, and when the function began.
    asked_at: float
    began_at: float


class Saw(NamedTuple):
    """A `ctx` call returned this to the body, live or on a replay."""

    execution: str
    key: str
    value: Any


def write(line: Ran | Saw) -> None:
    # One unbuffered write, which neither another thread nor kill -9 can split.
    os.write(_file(), json.dumps([type(line).__name__, *line]).encode() + b"\n")


def read(folder: Path) -> tuple[list[Ran], list[Saw]]:
    # Only the text after the last newline could be unfinished.
    lines = [
        json.loads(line)
        for path in folder.glob("*.trace")
        for line in path.read_text().split("\n")[:-1]
    ]
    return (
        [Ran(*fields) for kind, *fields in lines if kind == "Ran"],
        [Saw(*fields) for kind, *fields in lines if kind == "Saw"],
    )


@functools.cache
def _file() -> int:
    return os.open(os.environ["CHAOS_TRACE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
