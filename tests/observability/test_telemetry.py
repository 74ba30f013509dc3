import asyncio
import signal
import threading
from io import StringIO

from asgiref.sync import sync_to_async
from django.core.management import call_command
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from durable_tasks import Event, Retry, current_step, emit, task
from durable_tasks.telemetry import OpenTelemetryMiddleware
from tests.support.engine.process_state import pass_for_a_worker
from tests.support.notes import note, notes, until_noted


class Nod(Event):
    pass


@task(name="traced.child")
def child(ctx):
    ctx.step("inner", int)


@task(name="traced.parent", retry=Retry(delay=0))
def parent(ctx):
    ctx.step("second-time", lambda: 1 // (current_step().attempt - 1))
    ctx.wait_for_any("race", nod=Nod, timeout="1h")
    ctx.invoke("child", child)


def play(durable):
    durable.drain()
    emit(Nod())
    durable.drain()


def test_one_trace_runs_from_the_request_through_steps_waits_and_children(durable, telemetry):
    with telemetry.provider.get_tracer("web").start_as_current_span("request") as request:
        parent.start()
    play(durable)

    spans = telemetry.spans.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    family = [(span.name, names[span.parent.span_id]) for span in spans if span.parent]
    assert {span.context.trace_id for span in spans} == {request.context.trace_id}
    assert [pair for pair in family if pair != ("run traced.parent", "request")] == [
        ("step second-time", "run traced.parent"),
        ("step second-time", "run traced.parent"),
        ("race race", "run traced.parent"),
        ("step inner", "run traced.child"),
        ("run traced.child", "run traced.parent"),
        ("wait child", "run traced.parent"),
    ]


def test_only_a_failure_is_an_error_and_a_wait_spans_its_suspension(durable, telemetry):
    parent.start()
    play(durable)

    spans = telemetry.spans.get_finished_spans()
    (failed,) = [span for span in spans if span.status.status_code is StatusCode.ERROR]
    (race,) = [span for span in spans if span.name == "race race"]
    (resumed,) = [span for span in spans if span.context.span_id == race.parent.span_id]
    assert (failed.name, failed.attributes["durable_tasks.attempt"]) == ("step second-time", 1)
    assert race.attributes["durable_tasks.winners"] == ("nod",)
    assert race.start_time < resumed.start_time
    assert len({span.context.trace_id for span in spans}) == 1


def test_outcomes_are_counted(durable, telemetry):
    parent.start()
    play(durable)

    ends = {(*point.attributes.values(), point.value) for point in telemetry.points("executions")}
    assert ends == {("traced.parent", "succeeded", 1), ("traced.child", "succeeded", 1)}
    assert sum(point.count for point in telemetry.points("step.duration")) == 3
    assert [point.attributes["timed_out"] for point in telemetry.points("races")] == [False]


def test_a_worker_reports_backlog_and_lag(db, telemetry, monkeypatch):
    parent.using(queue="slow").start_many([(), ()])
    emit(Nod())
    assert telemetry.reader.get_metrics_data() is None
    pass_for_a_worker(monkeypatch)

    (backlog,) = telemetry.points("queue.backlog")
    assert (backlog.attributes["queue"], backlog.value) == ("slow", 2)
    assert [point.value for point in telemetry.points("dispatch.backlog")] == [1]
    assert telemetry.points("dispatch.lag")[0].value > 0


def test_a_queue_that_has_emptied_reports_zero(durable, telemetry, monkeypatch):
    pass_for_a_worker(monkeypatch)
    handle = parent.using(queue="slow").start()
    assert [point.value for point in telemetry.points("queue.backlog")] == [1]

    handle.cancel()

    assert [point.value for point in telemetry.points("queue.backlog")] == [0]
    assert [point.value for point in telemetry.points("queue.lag")] == [0]


def test_step_durations_have_buckets_fit_for_seconds(durable, telemetry):
    child.start()
    durable.drain()

    (point,) = telemetry.points("step.duration")
    assert {0.01, 0.1, 1, 60} <= set(point.explicit_bounds)


def test_the_span_of_a_race_names_the_timeout_as_its_winner(durable, telemetry):
    parent.start()
    durable.advance("1h")

    (race,) = [span for span in telemetry.spans.get_finished_spans() if span.name == "race race"]
    assert race.attributes["durable_tasks.winners"] == ("timeout",)


@task(name="traced.elder")
def elder(ctx):
    ctx.start("child", child)
    ctx.sleep("pause", "1h")


def test_check_replay_adds_nothing_to_a_trace(durable, telemetry):
    elder.start()
    durable.drain()
    telemetry.spans.clear()

    call_command("durable", "check-replay", stdout=StringIO(), stderr=StringIO())

    assert telemetry.spans.get_finished_spans() == ()


class Noting(OpenTelemetryMiddleware):
    """For a worker process."""

    def __init__(self):
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(NoteExporter()))
        super().__init__(provider)


class NoteExporter(InMemorySpanExporter):
    def export(self, spans):
        for span in spans:
            note(f"{span.name}: {span.status.description}")
        return super().export(spans)


@task(name="traced.hanging", retry=Retry(delay="1h"))
def hanging(ctx):
    ctx.using(timeout="50ms").step("hang", threading.Event().wait)


def test_a_step_that_hangs_past_its_timeout_is_exported_as_an_error(start_worker):
    hanging.start()
    start_worker(MIDDLEWARE=[f"{__name__}.Noting"])

    until_noted("step hang: StepTimeout")
    until_noted("run traced.hanging: None")


@task(name="traced.interrupted")
async def interrupted(ctx):
    async def deaf():
        await sync_to_async(note)("began")
        await asyncio.Event().wait()

    await ctx.step("deaf", deaf)


def test_an_exit_ends_the_spans_of_an_async_body_without_complaint(start_worker):
    interrupted.start()
    worker = start_worker("--shutdown-timeout", "0", MIDDLEWARE=[f"{__name__}.Noting"])
    until_noted("began")

    worker.send_signal(signal.SIGTERM)
    worker.wait(30)

    assert {"step deaf: the worker exited", "run traced.interrupted: None"} <= set(notes())
    assert "detach" not in worker.log
