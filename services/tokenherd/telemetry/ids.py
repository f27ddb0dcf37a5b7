"""A tracer that only makes ids. It is used when nothing is exported, since the SDK's spans cost more."""

import random
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)  # So that whoever continues the trace may record it.


class _IdTracer(trace.Tracer):
    def start_span(self, name: str, context: Context | None = None, *_: Any, **__: Any) -> trace.Span:
        parent = trace.get_current_span(context).get_span_context()
        trace_id = parent.trace_id if parent.is_valid else random.getrandbits(128) | 1
        flags = parent.trace_flags if parent.is_valid else _SAMPLED
        return trace.NonRecordingSpan(trace.SpanContext(trace_id, random.getrandbits(64) | 1, False, flags))

    def start_as_current_span(self, name: str, context: Context | None = None, *_: Any, **__: Any) -> Any:
        return trace.use_span(self.start_span(name, context))


class IdProvider(trace.TracerProvider):
    def get_tracer(self, *_: Any, **__: Any) -> trace.Tracer:
        return _IdTracer()
