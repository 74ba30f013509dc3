"""`start`, `emit`, `cancel` and `retry`."""

from collections.abc import Callable
from typing import Any

from django.core.management.base import CommandError

from durable_tasks.client import registry
from durable_tasks.client.emitting import emit
from durable_tasks.client.handle import ExecutionHandle, get_execution
from durable_tasks.exceptions import DurableTaskError, UsageError
from durable_tasks.management.cli import arguments, json_input
from durable_tasks.management.cli.options import Options, add_command, add_tags, read_tags
from durable_tasks.management.cli.terminal import Terminal, as_text
from durable_tasks.states import Status


def add_commands(commands: Any) -> None:
    start = add_command(commands, "start", _start)
    start.add_argument("task", help="The task's name.")
    json_input.add_options(start, "Its arguments, as a list or by name")
    start.add_argument("--queue", help="In place of the task's own.")
    start.add_argument("--priority", type=int, help="Higher runs first.")
    start.add_argument("--delay", metavar="DURATION", help="Like 90s or 1h30m.")
    start.add_argument("--dedupe-key", metavar="KEY", help="Start nothing if the key is taken.")
    add_tags(start, "To find it by. May be repeated.")

    send = add_command(commands, "emit", _emit)
    send.add_argument("event", help="The event's name.")
    json_input.add_options(send, "Its fields")
    send.add_argument("--dedupe-key", metavar="KEY", help="Deliver nothing if the key is taken.")

    cancel = add_command(commands, "cancel", _cancel)
    cancel.add_argument("ids", nargs="+", metavar="ID")
    cancel.add_argument("--reason", default="", help="Kept with the execution.")
    cancel.add_argument("--force", action="store_true", help="Run no more of its code.")

    retry = add_command(commands, "retry", _retry)
    retry.add_argument("ids", nargs="+", metavar="ID")
    retry.add_argument("--force", action="store_true", help="Even if it went on after failing.")


def _start(terminal: Terminal, options: Options) -> None:
    """Start a task, and print the execution's id."""
    task = registry.get(options["task"])
    args, kwargs = arguments.convert(task, json_input.read(options, []))
    chosen = {name: options[name] for name in ("queue", "priority", "delay", "dedupe_key")}
    handle = task.using(tags=read_tags(options), **chosen).start(*args, **kwargs)
    if not handle.created:
        terminal.warn("Nothing was started: this execution holds that dedupe key.")
    terminal.line(str(handle.id))


def _emit(terminal: Terminal, options: Options) -> None:
    """Emit an event."""
    emit(options["event"], json_input.read(options, {}), dedupe_key=options["dedupe_key"])
    unless = ", unless a kept event has that dedupe key" if options["dedupe_key"] else ""
    terminal.line(f"Emitted {options['event']}{unless}.")


def _cancel(terminal: Terminal, options: Options) -> None:
    """Cancel executions. One that has failed runs none of its compensation."""

    def cancel(handle: ExecutionHandle[Any]) -> str:
        had_failed = handle.status() == Status.FAILED
        accepted = handle.cancel(options["reason"], options["force"])
        status = handle.status()
        if status == Status.SUCCEEDED:
            raise UsageError(
                f"Execution {handle.id} cannot be cancelled: it has already succeeded."
            )
        if had_failed and status == Status.CANCELLED:
            return "is cancelled. It had failed, so no compensation runs"
        if status == Status.CANCELLED:
            return "is cancelled" if accepted else "was already cancelled"
        return "will be cancelled at its next call"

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
