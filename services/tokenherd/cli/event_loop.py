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
    """To a socket that is closed. Nothing is lost: whoever had the connection has given it up, or is told.

    uvloop's TLS makes one when a connect is cancelled, and nats-py when it finds its connection reset.
    """
    error = context.get("exception")
    is_closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if isinstance(task := context.get("future"), asyncio.Task):
        is_nats = getattr(task.get_coro(), "__qualname__", "").startswith("Client.")
        return is_nats and (is_closed or isinstance(error, OSError))
    return is_closed and context["message"] == "Fatal error on SSL protocol"
