"""A span for each request that is made inside an exported trace."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from tokenherd.kube.errors import ApiError, Unreachable

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_EXPECTED_STATUSES = (404, 409)  # Callers expect NotFound and Conflict.

_tracer: "Tracer | None" = None  # Made for the first span.


@contextmanager
def request_span(
    method: str, path: str, host: str, headers: dict[str, str]
) -> Iterator[Callable[[int], None]]:
    """Yields a function that records the status. A failure is recorded too, but never an error's text."""
    # A process that never imported OpenTelemetry is in no trace, and should not pay for the import.
    trace = sys.modules.get("opentelemetry.trace")
    # A sampled traceparent makes the API server allocate about a quarter more for each request.
    if not (trace and trace.get_current_span().is_recording()):
        yield lambda _: None
        return
    from tokenherd.telemetry.traces import traceparent_of

    global _tracer
    _tracer = _tracer or trace.get_tracer("tokenherd")
    attributes = {"http.request.method": method, "url.path": path, "server.address": host}
    span = _tracer.start_span(method, kind=trace.SpanKind.CLIENT, attributes=attributes)
    headers["traceparent"] = traceparent_of(span.get_span_context())
    record_status, failure = partial(span.set_attribute, "http.response.status_code"), ""
    try:
        yield record_status
    except Unreachable:
        failure = "Unreachable"
        raise
    except ApiError as error:
        record_status(error.status)
        failure = "" if error.status in _EXPECTED_STATUSES else str(error.status)
        raise
    finally:
        if failure:
            span.set_attribute("error.type", failure)
            span.set_status(trace.StatusCode.ERROR)
        span.end()
