"""The middleware, with its spans and metrics kept in memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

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

    def named(self, name):
        """The spans that have ended, in the order of their starts."""
        found = [span for span in self.spans.get_finished_spans() if span.name == name]
        return sorted(found, key=lambda span: span.start_time)
