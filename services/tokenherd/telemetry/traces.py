"""Sets up tracing, and carries a trace in NATS headers from the watcher to an audit event."""

import os
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tokenherd.model.errors import TokenherdError
from tokenherd.telemetry.ids import IdProvider

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

FLUSH_SECONDS = 1.0
_LONGEST_TRACEPARENT = 128

_propagator = TraceContextTextMapPropagator()


@contextmanager
def tracing(*services: str) -> Iterator[list[trace.Tracer]]:
    """A tracer for each service. API calls are traced under the last one's name."""
    if not _exports():
        trace.set_tracer_provider(IdProvider())
        yield [trace.get_tracer("tokenherd")] * len(services)
        return
    providers = [_provider(service) for service in services]
    trace.set_tracer_provider(providers[-1])
    try:
        yield [provider.get_tracer("tokenherd") for provider in providers]
    finally:
        # With the collector down, a shutdown blocks for many seconds, and SIGTERM must not wait for it.
        flushes = [threading.Thread(target=provider.shutdown, daemon=True) for provider in providers]
        for flush in flushes:
            flush.start()
        for flush in flushes:
            flush.join(FLUSH_SECONDS / len(flushes))


def current_traceparent() -> str:
    context = trace.get_current_span().get_span_context()
    if not context.is_valid:  # OTEL_SDK_DISABLED. Events have a trace id all the same.
        return f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"
    return traceparent_of(context)


def traceparent_of(context: trace.SpanContext) -> str:
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


def context_from(headers: Mapping[str, str] | None) -> Context:
    return context_of((headers or {}).get("traceparent", ""))


def context_of(traceparent: str) -> Context:
    return _propagator.extract({"traceparent": traceparent[:_LONGEST_TRACEPARENT]})


def _provider(service: str) -> "TracerProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    named = {} if os.environ.get("OTEL_SERVICE_NAME") else {"service.name": service}
    provider = TracerProvider(resource=Resource.create(named), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def _exports() -> bool:
    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}", ""
        )

    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if setting("ENDPOINT") else "none")
    if exporter == "none":
        return False
    if exporter != "otlp" or setting("PROTOCOL") not in ("", "http/protobuf"):
        raise TokenherdError(
            "traces are exported only as OTLP over HTTP: set OTEL_TRACES_EXPORTER to otlp or none, and "
            "OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf"
        )
    return True
