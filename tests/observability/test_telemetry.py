import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from durable_tasks import Event, Retry, current_step, emit, signals, task
from durable_tasks.client import middleware
from durable_tasks.storage import hints
from durable_tasks.telemetry import OpenTelemetryMiddleware


class Recording(OpenTelemetryMiddleware):
    def __init__(self):
        self.spans, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.provider = TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.spans))
        super().__init__(self.provider, MeterProvider([self.reader], shutdown_on_exit=False))

    def points(self, name):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        found = [metric for metric in scope.metrics if metric.name == f"durable_tasks.{name}"]
        return [point for metric in found for point in metric.data.data_points]


@pytest.fixture
def telemetry(settings, monkeypatch):
    for name in (*signals.__all__[1:], "_wait_ended"):
        monkeypatch.setattr(getattr(signals, name), "receivers", [])
    middleware._load.cache_clear()
    settings.DURABLE_TASKS = {"MIDDLEWARE": [f"{__name__}.Recording"]}
    (installed,) = middleware.installed().values()
    return installed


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
    monkeypatch.setattr(hints, "local_receivers", [print])

    (backlog,) = telemetry.points("queue.backlog")
    assert (backlog.attributes["queue"], backlog.value) == ("slow", 2)
    assert [point.value for point in telemetry.points("dispatch.backlog")] == [1]
    assert telemetry.points("dispatch.lag")[0].value > 0
