"""What several commands parse alike."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any

from durable_tasks.management.cli.terminal import Terminal

Options = dict[str, Any]


def add_command(
    commands: Any, name: str, run: Callable[[Terminal, Options], None], *, reads: bool = False
) -> ArgumentParser:
    """The function's docstring is the command's help."""
    parser: ArgumentParser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    if reads:
        parser.add_argument("--json", action="store_true", dest="as_json", help="Print JSON.")
    return parser


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a count. Give 1 or more.")
    return int(text)


def tag(text: str) -> tuple[str, str | int]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ArgumentTypeError(f"{text!r} is not a tag. Write it like order=42.")
    is_int = value.removeprefix("-").isdecimal() and str(int(value)) == value
    return name, int(value) if is_int else value
