"""Traces that are only ids. With nowhere to export to, the SDK's spans would be built only to be dropped."""

import random
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import context as contexts
from opentelemetry import trace
from opentelemetry.context import Context

_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)  # So that whoever continues the trace may record it.


class _Current(AbstractContextManager[trace.Span]):
    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def __enter__(self) -> trace.Span:
        self._token = contexts.attach(trace.set_span_in_context(self._span))
        return self._span

    def __exit__(self, *_: object) -> None:
        contexts.detach(self._token)


class _IdTracer(trace.Tracer):
    def start_span(self, name: str, context: Context | None = None, *_: Any, **__: Any) -> trace.Span:
        parent = trace.get_current_span(context).get_span_context()
        trace_id = parent.trace_id if parent.is_valid else random.getrandbits(128) | 1
        flags = parent.trace_flags if parent.is_valid else _SAMPLED
        return trace.NonRecordingSpan(trace.SpanContext(trace_id, random.getrandbits(64) | 1, False, flags))

    def start_as_current_span(self, name: str, context: Context | None = None, *_: Any, **__: Any) -> Any:
        return _Current(self.start_span(name, context))


class IdProvider(trace.TracerProvider):
    def get_tracer(self, *_: Any, **__: Any) -> trace.Tracer:
        return _IdTracer()
