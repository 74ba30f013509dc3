"""OpenTelemetry: metrics, and one trace from the request through steps, waits and children."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured

try:
    from opentelemetry import context, metrics, propagate, trace
    from opentelemetry.metrics import CallbackOptions, Observation
except ImportError as error:
    raise ImproperlyConfigured(
        "durable_tasks.telemetry needs opentelemetry-api. Install the extra 'opentelemetry'."
    ) from error

from durable_tasks import signals
from durable_tasks.client.middleware import Middleware
from durable_tasks.exceptions import Cancelled, Suspended
from durable_tasks.insight import stats
from durable_tasks.replay.step_info import StepInfo
from durable_tasks.signals import ExecutionInfo
from durable_tasks.storage import db, hints

__all__ = ["OpenTelemetryMiddleware"]

_NAME = "durable_tasks"


class OpenTelemetryMiddleware(Middleware):
    """Uses the global providers. A subclass can pass others."""

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._tracer = trace.get_tracer(_NAME, tracer_provider=tracer_provider)
        self._metrics = _Metrics(metrics.get_meter(_NAME, meter_provider=meter_provider))
        signals._wait_ended.connect(self._wait_ended)

    def capture(self) -> dict[str, Any]:
        carrier: dict[str, str] = {}
        if trace.get_current_span().get_span_context().is_valid:
            propagate.inject(carrier)
        else:
            # Without a root, each run of the execution would begin a trace of its own.
            with self._tracer.start_as_current_span("start", kind=trace.SpanKind.PRODUCER):
                propagate.inject(carrier)
        return carrier

    @contextmanager
    def around(self, execution: ExecutionInfo, captured: dict[str, Any]) -> Iterator[None]:
        token = context.attach(propagate.extract(captured))
        try:
            with self._span(f"run {execution.task_name}", execution, trace.SpanKind.CONSUMER):
                yield
        finally:
            context.detach(token)

    def around_step(self, execution: ExecutionInfo, step: StepInfo) -> AbstractContextManager[None]:
        return self._span(f"step {step.key}", execution, attempt=step.attempt)

    @contextmanager
    def _span(
        self,
        name: str,
        execution: ExecutionInfo,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        attempt: int | None = None,
    ) -> Iterator[None]:
        attributes = _attributes(execution) | {f"{_NAME}.attempt": attempt or execution.attempt}
        with self._tracer.start_as_current_span(
            name,
            kind=kind,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except (Suspended, Cancelled) as pause:
                span.set_attribute(f"{_NAME}.outcome", type(pause).__name__.lower())
                raise
            except BaseException as error:
                span.record_exception(error)
                span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                raise

    def _wait_ended(
        self,
        execution: ExecutionInfo,
        key: str,
        kind: str,
        began: datetime,
        winners: list[str],
        **_: Any,
    ) -> None:
        """No process lives through a wait, so its span is made afterwards."""
        attributes = _attributes(execution) | {f"{_NAME}.winners": winners}
        start = min(int(began.timestamp() * 1e9), time.time_ns())
        self._tracer.start_span(f"{kind} {key}", attributes=attributes, start_time=start).end()


def _attributes(execution: ExecutionInfo) -> dict[str, Any]:
    return {
        f"{_NAME}.execution_id": str(execution.id),
        f"{_NAME}.task": execution.task_name,
        f"{_NAME}.queue": execution.queue,
    }


class _Metrics:
    def __init__(self, meter: metrics.Meter) -> None:
        self._executions = meter.create_counter(f"{_NAME}.executions", "{execution}", "Ends")
        self._steps = meter.create_histogram(f"{_NAME}.step.duration", "s", "Attempts of steps")
        self._races = meter.create_counter(f"{_NAME}.races", "{race}", "Settled races")
        signals.execution_finished.connect(self._execution_finished)
        signals.step_finished.connect(self._step_finished)
        signals.race_settled.connect(self._race_settled)
        self._pulse: stats.Pulse | None = None
        self._pulse_at = 0.0
        for name, unit, read in _GAUGES:
            meter.create_observable_gauge(f"{_NAME}.{name}", [self._observer(read)], unit)

    def _execution_finished(self, execution: ExecutionInfo, status: str, **_: Any) -> None:
        self._executions.add(1, {"task": execution.task_name, "status": str(status)})

    def _step_finished(
        self, execution: ExecutionInfo, status: str, duration: timedelta, **_: Any
    ) -> None:
        # Not by key, which is often made from data and would then have no bound.
        self._steps.record(
            duration.total_seconds(), {"task": execution.task_name, "status": status}
        )

    def _race_settled(self, execution: ExecutionInfo, winner: str, **_: Any) -> None:
        self._races.add(1, {"task": execution.task_name, "timed_out": winner == "timeout"})

    def _observer(self, read: "_Reader") -> Callable[[CallbackOptions], list[Observation]]:
        def observe(options: CallbackOptions) -> list[Observation]:
            # Only in a worker, or every web process would put the same question to the database.
            return read(self._read_pulse()) if hints.local_receivers else []

        return observe

    def _read_pulse(self) -> stats.Pulse:
        """Once for all the gauges of a collection."""
        if self._pulse is None or time.monotonic() - self._pulse_at > 1:
            try:
                self._pulse, self._pulse_at = stats.pulse(), time.monotonic()
            finally:
                if not db.in_transaction():
                    db.connection().close()
        return self._pulse


_Reader = Callable[[stats.Pulse], list[Observation]]

_GAUGES: list[tuple[str, str, _Reader]] = [
    (
        "queue.backlog",
        "{execution}",
        lambda p: [Observation(q.ready.count, {"queue": q.name}) for q in p.queues],
    ),
    (
        "queue.lag",
        "s",
        lambda p: [Observation(q.ready.lag.total_seconds(), {"queue": q.name}) for q in p.queues],
    ),
    ("dispatch.backlog", "{event}", lambda p: [Observation(p.outbox.count)]),
    ("dispatch.lag", "s", lambda p: [Observation(p.outbox.lag.total_seconds())]),
]
