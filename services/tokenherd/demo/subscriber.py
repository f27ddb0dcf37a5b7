"""A downstream system that listens to the audit events, as any NATS client can."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from anyio.from_thread import start_blocking_portal
from nats.aio.msg import Msg

from tokenherd.bus.connection import connect
from tokenherd.model.events.types import Event


@contextmanager
def subscribed(nats_url: str) -> Iterator[list[tuple[float, Event]]]:
    """A list that grows as events arrive, each with its time of arrival."""
    received: list[tuple[float, Event]] = []

    async def on_event(message: Msg) -> None:
        received.append((time.monotonic(), msgspec.json.decode(message.data, type=Event)))

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(connect(nats_url, "demo")) as bus,
    ):
        portal.call(lambda: bus.client.subscribe("tokenherd.audit.>", cb=on_event))
        portal.call(bus.client.flush)
        yield received
