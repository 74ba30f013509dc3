"""JSON from an argument, a file or standard input, however it was saved."""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from durable_tasks.values import json_text


def add_options(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("json", nargs="?", metavar="JSON", help=f"{what}; - for standard input.")
    parser.add_argument("--file", metavar="PATH", help="Read the JSON from this file.")


def read(options: dict[str, Any], default: Any) -> Any:
    path, given = options["file"], options["json"]
    if path is not None and given is not None:
        raise CommandError("Give the JSON as an argument or with --file, not both.")
    if "-" in (path, given):
        stream: Any = options.get("stdin", sys.stdin)
        return _parse(getattr(stream, "buffer", stream).read(), "Standard input")
    if path is not None:
        try:
            return _parse(Path(path).read_bytes(), f"The file {path!r}")
        except OSError as error:
            raise CommandError(f"Cannot read {path!r}: {error.strerror}.") from error
    return default if given is None else _parse(given, "The argument")


def _parse(data: bytes | str, source: str) -> Any:
    try:
        # From bytes, json tells UTF-8 from UTF-16 and UTF-32 and drops a byte order mark.
        text = data.removeprefix("\ufeff") if isinstance(data, str) else data
        return json_text.parse(text, "the JSON")
    except UnicodeDecodeError as error:
        raise CommandError(
            f"{source} is not UTF-8 or UTF-16 (at byte {error.start}). Save it as UTF-8."
        ) from error
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise CommandError(f'{source} is empty. Give JSON, like {{"id": 42}}.') from error
        # One character only, since what follows it may be a secret.
        found = repr(error.doc[error.pos]) if error.pos < len(error.doc) else "the end"
        raise CommandError(
            f"{source} is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, "
            f'column {error.colno} ({found}). Write it like {{"id": "a"}}, with straight double '
            "quotes and no comments or trailing commas."
        ) from error
    except ValueError as error:
        raise CommandError(f"{source} cannot be read: {error}") from error
