"""A request's place in the current trace."""

import sys
from types import TracebackType
from typing import TYPE_CHECKING, Self

from tokenherd.kube.errors import ApiError, Unreachable

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_EXPECTED_STATUSES = (404, 409)  # "Not there" and "already there" are answers that callers plan on.

_tracer: "Tracer | None" = None  # Made for the first span.


class RequestSpan:
    """Only where the trace is exported. It records how a request failed, but never an error's text."""

    def __init__(self, method: str, path: str, host: str, headers: dict[str, str]) -> None:
        self._span: Span | None = None
        # A process that never imported OpenTelemetry is in no trace, and should not pay for the import.
        trace = sys.modules.get("opentelemetry.trace")
        # A sampled traceparent makes the API server allocate about a quarter more for each request.
        if trace and trace.get_current_span().is_recording():
            self._span = _start(method, {"url.path": path, "server.address": host}, headers)

    def answered(self, status: int) -> None:
        if self._span:
            self._span.set_attribute("http.response.status_code", status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if self._span is None:
            return
        failure = "Unreachable" if isinstance(error, Unreachable) else None
        if isinstance(error, ApiError):
            self.answered(error.status)
            failure = None if error.status in _EXPECTED_STATUSES else str(error.status)
        if failure:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", failure)
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


def _start(method: str, attributes: dict[str, str], headers: dict[str, str]) -> "Span":
    from opentelemetry import trace

    from tokenherd.telemetry.traces import traceparent_of

    global _tracer
    _tracer = _tracer or trace.get_tracer("tokenherd")
    attributes = {"http.request.method": method, **attributes}
    span = _tracer.start_span(method, kind=trace.SpanKind.CLIENT, attributes=attributes)
    headers["traceparent"] = traceparent_of(span.get_span_context())
    return span
