"""What the worker does to its process: signal handlers, logging, and the exit."""

import logging
import multiprocessing
import threading
import time

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from durable_tasks import Retry, task
from durable_tasks.telemetry import OpenTelemetryMiddleware
from tests.support.notes import gate, until_noted


@task(retry=Retry(attempts=1))
def fork_and_terminate(ctx):
    def step():
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[10])
        child.start()
        child.terminate()
        child.join()
        return child.exitcode

    return [ctx.step("fork", step) for _ in range(10)]


def test_a_forked_child_can_be_terminated_and_the_worker_still_stops_gently(start_worker):
    handle = fork_and_terminate.start()
    worker = start_worker()
    assert handle.result(60) == [-15] * 10
    worker.terminate()
    assert worker.wait(60) == 0


@task
def chat(ctx):
    ctx.logger.info("from the task")
    logging.getLogger("shop").info("from the project")
    logging.getLogger("library").info("from a library")


def test_each_line_is_logged_once_and_a_library_s_chatter_not_at_all(start_worker):
    handle = chat.start()
    config = {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"console": {"class": "logging.StreamHandler"}},
        "loggers": {"shop": {"handlers": ["console"], "level": "INFO"}},
    }
    worker = start_worker("--burst", settings={"LOGGING": config})
    assert worker.wait(60) == 0
    lines = ["from the task", "from the project", "from a library", "started. Threads"]
    assert [worker.log.count(line) for line in lines] == [1, 1, 0, 1]
    assert handle.status() == "succeeded"


class NeverAnswering(ConsoleSpanExporter):
    def export(self, spans):
        super().export(spans)
        threading.Event().wait()


class Batching(OpenTelemetryMiddleware):
    def __init__(self):
        provider = TracerProvider()
        exporter = NeverAnswering(formatter=lambda span: f"exported {span.name}\n")
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
        super().__init__(provider)


@task(name="stuck")
def stuck(ctx):
    ctx.step("quick", int)
    ctx.step("endless", gate, "the end")


def test_a_forced_exit_flushes_the_spans_and_does_not_wait_for_the_collector(start_worker):
    stuck.start()
    worker = start_worker("--shutdown-timeout=10ms", MIDDLEWARE=[f"{__name__}.Batching"])
    until_noted("at the end")
    worker.terminate()
    assert worker.wait(20) == 0
    for span in ("step quick", "step endless", "run stuck"):
        assert f"exported {span}\n" in worker.log
