import logging
import os
import signal
import sys
import threading
from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError

from durable_tasks import checks
from durable_tasks.exceptions import InvalidValue
from durable_tasks.values.names import check_name
from durable_tasks.worker.worker import DEFAULT_CONCURRENCY, Worker


class Command(BaseCommand):
    help = "Runs durable tasks until it is stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--queue",
            action="append",
            default=[],
            metavar="NAME",
            help="Serve this queue. Repeat it for several. Without it, all queues are served.",
        )
        parser.add_argument(
            "--concurrency",
            type=int,
            default=DEFAULT_CONCURRENCY,
            metavar="N",
            help="How many executions run at once, each on a thread (default: %(default)s).",
        )
        parser.add_argument(
            "--burst",
            action="store_true",
            help="Exit once nothing is due, running here or undispatched.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if options["concurrency"] < 1:
            raise CommandError(
                f"--concurrency {options['concurrency']} is too low. Give 1 or more."
            )
        _show_log(options["verbosity"])
        try:
            given = options["queue"]
            queues = [check_name(q, "--queue") for q in ([given] if type(given) is str else given)]
            checks.require_migrations()
            worker = Worker(queues, options["concurrency"], burst=options["burst"])
            _run(worker)
        except (InvalidValue, ImproperlyConfigured) as error:
            raise CommandError(error) from error
        except DatabaseError as error:
            raise CommandError(f"The worker cannot use its database: {error}") from error


def _run(worker: Worker) -> None:
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda *_: worker.request_stop())
        for number in (signal.SIGTERM, signal.SIGINT)
        if on_main_thread
    }
    try:
        threads_ended = worker.run()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if not threads_ended and "run_durable_worker" in sys.argv:
        # Their claims are handed back, so the steps must not outlive this moment.
        logging.shutdown()
        sys.stdout.flush()
        os._exit(0)


def _show_log(verbosity: int) -> None:
    """Log to standard error, unless the project's LOGGING has taken care of it."""
    logger = logging.getLogger("durable_tasks")
    if not logger.hasHandlers():
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    if verbosity != 1 or logger.level == logging.NOTSET:
        logger.setLevel({0: logging.WARNING, 1: logging.INFO}.get(verbosity, logging.DEBUG))
