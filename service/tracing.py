"""OpenTelemetry spans for each call's wait, batch and run. Off unless the operator sets it up."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .errors import Failure, InvalidRequestError
from .extras import needs_extra
from .jobs import Execution, Job
from .logs import log

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Tracer:
    """Makes spans afterwards, from the times that the scheduler keeps anyway."""

    def __init__(self, provider: Any) -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._api, self._tracer = trace, provider.get_tracer("jitserve")
        self._extract = TraceContextTextMapPropagator().extract

    def record_execution(self, execution: Execution, error: BaseException | None) -> None:
        for job in execution.jobs:
            steps = [("queue", job.accepted, execution.started), ("run", execution.started, None)]
            if job.target.lane.max_batch_rows:
                steps.insert(1, ("batch", execution.started, None))
            self._record(job, steps, error, {"jitserve.batch_size": len(execution.jobs)})

    def record_never_run(self, job: Job) -> None:
        error = None if job.result.cancelled() else job.result.exception()
        self._record(job, [("queue", job.accepted, None)], error, {})

    def _record(
        self,
        job: Job,
        steps: Sequence[tuple[str, float, float | None]],
        error: BaseException | None,
        more: dict[str, int],
    ) -> None:
        """An error belongs to the last step. An end of None is now."""
        target, now, wall = job.target, time.perf_counter(), time.time_ns()
        attributes = more | {
            "jitserve.module": target.module,
            "jitserve.version": target.version,
            "jitserve.method": target.method,
        }

        def begin(name: str, start: float) -> Any:
            started = wall + int((start - now) * 1e9)
            return self._tracer.start_span(name, parent, attributes=attributes, start_time=started)

        parent, root = self._extract(job.trace), None
        if not self._api.get_current_span(parent).get_span_context().is_valid:
            parent = self._api.set_span_in_context(root := begin("call", job.accepted))
        for name, start, end in steps:
            span = begin(name, start)
            if error and name == steps[-1][0]:  # Its message might quote the caller's data.
                span.set_status(self._api.StatusCode.ERROR, Failure.of(error).code)
            span.end(wall + int(((end or now) - now) * 1e9))
        if root:
            root.end(wall)


@contextmanager
def open_tracer() -> Iterator[Tracer | None]:
    """It uses the provider of an app that has set one, or else OpenTelemetry's usual variables."""
    if sdk := sys.modules.get("opentelemetry.sdk.trace"):
        provider = sys.modules["opentelemetry.trace"].get_tracer_provider()
        if isinstance(provider, sdk.TracerProvider):
            yield Tracer(provider)
            return
    is_wanted = any(map(os.getenv, _ENDPOINTS)) and os.getenv("OTEL_TRACES_EXPORTER") != "none"
    provider = _exporting_provider() if is_wanted else None
    try:
        yield provider and Tracer(provider)
    finally:
        if provider:
            provider.shutdown()


def _exporting_provider() -> Any:
    try:
        with needs_extra("tracing"):
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except InvalidRequestError as error:  # A cluster may set the variables for every program.
        log("no traces are exported", logging.WARNING, reason=str(error))
        return None
    name = {"service.name": os.getenv("OTEL_SERVICE_NAME", "jitserve")}
    provider = TracerProvider(resource=Resource.create(name))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
