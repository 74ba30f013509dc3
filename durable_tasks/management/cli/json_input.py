"""JSON from an argument, a file or standard input, however it was saved."""

import inspect
import json
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any, get_type_hints

from django.core.management.base import CommandError
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from durable_tasks.client.task import Task

_PLAIN = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def add_options(parser: ArgumentParser, what: str) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("json", nargs="?", metavar="JSON", help=f"{what}; - for standard input.")
    source.add_argument("--file", metavar="PATH", help="Read the JSON from this file.")


def read(options: dict[str, Any], default: Any) -> Any:
    path, given = options["file"], options["json"]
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
        return json.loads(text, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        raise CommandError(
            f"{source} is not UTF-8 or UTF-16 (at byte {error.start}). Save it as UTF-8."
        ) from error
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise CommandError(f'{source} is empty. Give JSON, like {{"id": 42}}.') from error
        near = error.doc[error.pos : error.pos + 20]
        raise CommandError(
            f"{source} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}, "
            f'near {near!r}. Text needs straight double quotes, like {{"id": "a"}}.'
        ) from error
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{source} cannot be read: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key {key!r} twice. Remove one.")
        found[key] = value
    return found


def as_arguments(task: Task[..., Any], given: Any) -> tuple[list[Any], dict[str, Any]]:
    """A list is positional and an object is by name. Annotations turn text into UUIDs and such."""
    try:
        hints = get_type_hints(task.func)
    except NameError:
        hints = {}
    if isinstance(given, dict):
        return [], {name: _coerce(name, value, hints) for name, value in given.items()}
    values = given if isinstance(given, list) else [given]
    names = [p.name for p in task._signature.parameters.values() if p.kind in _PLAIN][1:]
    coerced = [_coerce(name, value, hints) for name, value in zip(names, values, strict=False)]
    return coerced + values[len(coerced) :], {}


def _coerce(name: str, value: Any, hints: dict[str, Any]) -> Any:
    try:
        return TypeAdapter(hints[name]).validate_python(value) if name in hints else value
    except PydanticUserError:
        return value
    except ValidationError as error:
        why = error.errors()[0]["msg"]
        raise CommandError(f"{name}={value!r} does not fit the task: {why}.") from error
