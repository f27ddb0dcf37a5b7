"""Reads what TOKENHERD_AUDIT holds now. Audit readers may only ask for stream info and use consumers."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import anyio
from msgspec import Struct
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerInfo, DeliverPolicy

from tokenherd.bus.connection import (
    NEW_CONSUMER_WAITS,
    REQUEST_SECONDS,
    Bus,
    BusError,
    NoResponders,
    Refused,
    failures_as_bus_errors,
)
from tokenherd.bus.streams import AUDIT, STREAM_NOT_FOUND

IDLE_SECONDS = 3600  # Until the server removes a consumer. The output may be paused in `less`.
_BATCH = 256
_EPOCH = datetime.fromtimestamp(0, UTC)  # The server counts nanoseconds, which overflow for early years.

Start = datetime | int | None  # A time, a stream sequence, or now.


class Extent(Struct, frozen=True):
    """The stream's range. Sequences start at 1 and have no holes, since deletes are denied."""

    dropped: int
    last_seq: int
    created: datetime  # A restart can make it later, with nothing lost.


class Stored(Struct, frozen=True):
    """Where and when the server stored an event. After a restore, the same sequence has another time."""

    seq: int
    at: datetime

    @classmethod
    def of(cls, message: Msg) -> "Stored":
        return cls(message.metadata.sequence.stream, message.metadata.timestamp)


async def read_extent(bus: Bus, stream: str = AUDIT) -> Extent:
    try:
        with failures_as_bus_errors():
            info = await bus.jetstream.stream_info(stream)
    except Refused as refusal:
        if refusal.code != STREAM_NOT_FOUND:
            raise
        raise BusError(f"it has no stream {stream}: no tokenherd has run on this NATS account") from None
    return Extent(max(info.state.first_seq - 1, 0), info.state.last_seq, info.created or _EPOCH)


async def whole_since(bus: Bus, extent: Extent) -> datetime:
    """The time since which no event has been dropped."""
    first = await first_from(bus, 1)
    oldest = first.at if first else datetime.now(UTC)
    return oldest if extent.dropped else min(oldest, extent.created)


async def first_from(bus: Bus, start: datetime | int) -> Stored | None:
    async with _reading(bus, start, headers_only=True) as (consumer, subscription):
        if not consumer.num_pending:
            return None
        if not (messages := await fetch(subscription, 1, REQUEST_SECONDS)):
            raise BusError("it stopped sending events")
        return Stored.of(messages[0])


async def replay(
    bus: Bus, subject: str, start: datetime | int, visit: Callable[[bytes], object], stream: str = AUDIT
) -> Extent:
    """Visits the events on `subject`, oldest first, as far as the extent that it returns."""
    extent = await read_extent(bus, stream)
    async with _reading(bus, start, stream, filter_subject=subject) as (consumer, subscription):
        left = consumer.num_pending
        while left and (messages := await fetch(subscription, min(left, _BATCH), REQUEST_SECONDS)):
            for message in messages:
                if message.metadata.sequence.stream > extent.last_seq:
                    return extent
                visit(message.data)
                left = message.metadata.num_pending
        if left and (await read_consumer(bus, consumer.name, stream)).num_pending:
            raise BusError("it stopped sending events")
        return extent


@asynccontextmanager
async def _reading(
    bus: Bus, start: Start, stream: str = AUDIT, **config: Any
) -> AsyncIterator[tuple[ConsumerInfo, JetStreamContext.PullSubscription]]:
    name = f"replay-{secrets.token_hex(8)}"
    config |= {"mem_storage": True, "num_replicas": 1, "inactive_threshold": IDLE_SECONDS}
    consumer = await create_consumer(bus, name, start, stream, ack_policy=AckPolicy.NONE, **config)
    try:
        subscription = await bind(bus, name, stream)
        yield consumer, subscription
        with failures_as_bus_errors():
            await subscription.unsubscribe()
    finally:
        await delete_consumer(bus, name, stream)


async def create_consumer(
    bus: Bus, name: str, start: Start, stream: str = AUDIT, **config: Any
) -> ConsumerInfo:
    match start:
        case None:
            config |= {"deliver_policy": DeliverPolicy.NEW}
        case int():
            config |= {"deliver_policy": DeliverPolicy.BY_START_SEQUENCE, "opt_start_seq": start}
        case datetime():
            config |= {"deliver_policy": DeliverPolicy.BY_START_TIME, "opt_start_time": max(start, _EPOCH)}
    with failures_as_bus_errors():
        return await bus.jetstream.add_consumer(stream, name=name, **config)


async def read_consumer(bus: Bus, name: str, stream: str = AUDIT) -> ConsumerInfo:
    with failures_as_bus_errors():
        found: ConsumerInfo = await bus.jetstream.consumer_info(stream, name)
    return found


async def delete_consumer(bus: Bus, name: str, stream: str = AUDIT) -> None:
    """Best effort: the server removes an idle one by itself."""
    with suppress(BusError), failures_as_bus_errors():
        await bus.jetstream.delete_consumer(stream, name)


async def bind(bus: Bus, consumer: str, stream: str = AUDIT) -> JetStreamContext.PullSubscription:
    with failures_as_bus_errors():
        return await bus.client.jetstream().pull_subscribe_bind(consumer, stream)


async def fetch(subscription: JetStreamContext.PullSubscription, count: int, seconds: float) -> list[Msg]:
    waits = iter(NEW_CONSUMER_WAITS)
    while True:
        try:
            with failures_as_bus_errors(), suppress(TimeoutError):
                return await subscription.fetch(count, seconds)
            return []
        except NoResponders:
            if (wait := next(waits, None)) is None:
                raise
            await anyio.sleep(wait)
