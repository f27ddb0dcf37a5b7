"""The event loop that the services run on."""

import asyncio
from typing import Any

import uvloop


def new_event_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(_report)
    return loop


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not _is_a_late_write(context):
        loop.default_exception_handler(context)


def _is_a_late_write(context: dict[str, Any]) -> bool:
    """uvloop's TLS may write to a socket that it has closed, as when a connect is cancelled.

    It calls that fatal, but nothing is lost: whoever had the connection has given it up, or is told.
    """
    error = context.get("exception")
    is_closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    return is_closed and context["message"] == "Fatal error on SSL protocol"
