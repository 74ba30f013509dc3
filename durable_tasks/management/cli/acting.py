"""`start`, `emit`, `cancel` and `retry`."""

from collections.abc import Callable
from typing import Any

from django.core.management.base import CommandError

from durable_tasks.client import registry
from durable_tasks.client.emitting import emit
from durable_tasks.client.handle import ExecutionHandle, get_execution
from durable_tasks.exceptions import DurableTaskError, UsageError
from durable_tasks.management.cli import json_input
from durable_tasks.management.cli.options import Options, add_command, tag
from durable_tasks.management.cli.terminal import Terminal, as_text


def add_commands(commands: Any) -> None:
    start = add_command(commands, "start", _start)
    start.add_argument("task", help="The task's name.")
    json_input.add_options(start, "Its arguments, as a list or by name")
    start.add_argument("--queue")
    start.add_argument("--priority", type=int)
    start.add_argument("--delay", metavar="DURATION")
    start.add_argument("--dedupe-key", metavar="KEY")
    start.add_argument("--tag", type=tag, action="append", default=[], metavar="NAME=VALUE")

    send = add_command(commands, "emit", _emit)
    send.add_argument("event", help="The event's name.")
    json_input.add_options(send, "Its fields")
    send.add_argument("--dedupe-key", metavar="KEY")

    cancel = add_command(commands, "cancel", _cancel)
    cancel.add_argument("ids", nargs="+", metavar="ID")
    cancel.add_argument("--reason", default="")
    cancel.add_argument("--force", action="store_true", help="Run no more of its code.")

    retry = add_command(commands, "retry", _retry)
    retry.add_argument("ids", nargs="+", metavar="ID")
    retry.add_argument("--force", action="store_true", help="Even if it went on after failing.")


def _start(terminal: Terminal, options: Options) -> None:
    """Start a task, and print the execution's id."""
    task = registry.get(options["task"])
    args, kwargs = json_input.as_arguments(task, json_input.read(options, []))
    chosen = {name: options[name] for name in ("queue", "priority", "delay", "dedupe_key")}
    handle = task.using(tags=dict(options["tag"]), **chosen).start(*args, **kwargs)
    if not handle.created:
        terminal.warn("Nothing was started: this execution holds that dedupe key.")
    terminal.line(str(handle.id))


def _emit(terminal: Terminal, options: Options) -> None:
    """Emit an event."""
    emit(options["event"], json_input.read(options, {}), dedupe_key=options["dedupe_key"])
    terminal.line(f"Emitted {options['event']}.")


def _cancel(terminal: Terminal, options: Options) -> None:
    """Cancel executions."""

    def cancel(handle: ExecutionHandle[Any]) -> str:
        if not handle.cancel(options["reason"], options["force"]):
            raise UsageError(f"Execution {handle.id} cannot be cancelled: {handle.status()}.")
        ended = handle.status() == "cancelled"
        return "is cancelled" if ended else "will be cancelled at its next call"

    _each(terminal, options["ids"], cancel)


def _retry(terminal: Terminal, options: Options) -> None:
    """Let failed executions go on."""

    def retry(handle: ExecutionHandle[Any]) -> str:
        handle.retry(options["force"])
        return "will run again"

    _each(terminal, options["ids"], retry)


def _each(terminal: Terminal, ids: list[str], act: Callable[[ExecutionHandle[Any]], str]) -> None:
    """One that is refused does not keep the others from their turn."""
    refusals = []
    for id_ in ids:
        try:
            handle = get_execution(id_)
            terminal.line(f"{handle.id} {act(handle)}.")
        except DurableTaskError as refusal:
            refusals.append(as_text(str(refusal).replace("force=True", "--force")))
    if refusals:
        raise CommandError("\n".join(refusals))
