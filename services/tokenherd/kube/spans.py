"""A request's place in the current trace."""

from types import TracebackType
from typing import Self

from opentelemetry import trace

from tokenherd.kube.errors import ApiError, Unreachable
from tokenherd.telemetry.traces import traceparent_of

_EXPECTED_STATUSES = (404, 409)  # "Not there" and "already there" are answers that callers plan on.

_tracer = trace.get_tracer("tokenherd")


class RequestSpan:
    """Only where the trace is exported. It records how a request failed, but never an error's text."""

    def __init__(self, method: str, path: str, host: str, headers: dict[str, str]) -> None:
        self._span: trace.Span | None = None
        # A sampled traceparent makes the API server record spans of its own, for a fifth more of its CPU.
        if trace.get_current_span().is_recording():
            attributes = {"http.request.method": method, "url.path": path, "server.address": host}
            self._span = _tracer.start_span(method, kind=trace.SpanKind.CLIENT, attributes=attributes)
            headers["traceparent"] = traceparent_of(self._span.get_span_context())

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
            self._span.set_attribute("error.type", failure)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()
