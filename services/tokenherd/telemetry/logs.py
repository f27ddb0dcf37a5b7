"""Structured logs on standard error: JSON lines, or columns on a terminal."""

import json
import logging
import sys
import time
from contextlib import suppress
from typing import TextIO, cast

import msgspec
import structlog
from opentelemetry import trace
from structlog.typing import EventDict, Processor

from tokenherd.model.text.times import rfc3339


class _StandardError:
    """Whatever `sys.stderr` is at each write. Loggers are cached, and would keep a closed one."""

    def write(self, text: str) -> int:
        return sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()


_STDERR = cast(TextIO, _StandardError())


def set_up_logs(level: str) -> None:
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        _add_time_and_trace,
        # As plain text: richer tracebacks show local variables, and one of those may be a token.
        structlog.processors.format_exc_info,
    ]
    render: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, sort_keys=False)
        if sys.stderr.isatty()
        else _as_json
    )
    structlog.configure(
        processors=[*shared, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(_STDERR),
        cache_logger_on_first_use=True,
    )
    # Libraries stay at warnings whatever the level: their debug lines hold requests and credentials.
    handler = logging.StreamHandler(_STDERR)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def _add_time_and_trace(_logger: object, _method: str, line: EventDict) -> EventDict:
    line["timestamp"] = rfc3339(time.time(), "microseconds")
    context = trace.get_current_span().get_span_context()
    if context.is_valid:
        line.setdefault("trace_id", trace.format_trace_id(context.trace_id))
    return line


def _as_json(_logger: object, _method: str, line: EventDict) -> str:
    """msgspec is several times as quick, but leaves a terminal's escapes beyond ASCII as they are."""
    with suppress(TypeError, ValueError):
        if (text := msgspec.json.encode(line).decode()).isascii() and text.isprintable():
            return text
    return json.dumps(line, default=repr, separators=(",", ":"))
