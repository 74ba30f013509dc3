from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError

from durable_tasks import checks
from durable_tasks.exceptions import DurableTaskError
from durable_tasks.management.cli import acting, maintenance, reading
from durable_tasks.management.cli.terminal import Terminal, as_text


class Command(BaseCommand):
    help = "Inspects and steers durable tasks."
    stealth_options = ("stdin",)

    def add_arguments(self, parser: ArgumentParser) -> None:
        commands = parser.add_subparsers(title="commands", dest="command", required=True)
        for part in (reading, acting, maintenance):
            part.add_commands(commands)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            checks.require_migrations()
            options["run"](Terminal(self.stdout, self.stderr), options)
        except (DurableTaskError, ImproperlyConfigured, TimeoutError) as error:
            raise CommandError(as_text(str(error))) from error
        except DatabaseError as error:
            raise CommandError(f"The database cannot be used: {error}") from error
