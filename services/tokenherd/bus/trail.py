"""Reading what TOKENHERD_AUDIT holds now."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field
from nats.aio.msg import Msg
from nats.js import JetStreamContext

from tokenherd.bus.connection import REQUEST_SECONDS, Answer, Bus, BusError, Refused, failures_as_bus_errors
from tokenherd.bus.streams import AUDIT, SECOND, STREAM_NOT_FOUND
from tokenherd.model.events import instant_of

_BATCH = 256
_EPOCH = datetime.fromtimestamp(0, UTC)  # The server counts nanoseconds, which overflow for early years.

Start = datetime | int | None  # A time, a stream sequence, or now.


class _State(Struct):
    messages: int = 0
    first_seq: int = 0
    last_seq: int = 0
    first_ts: str = ""
    last_ts: str = ""


class Extent(Answer):
    """How far the stream reaches."""

    created: str = ""
    state: _State = field(default_factory=_State)

    @property
    def dropped(self) -> int:
        """Sequences start at 1 and have no holes, since deletes are denied."""
        return max(self.state.first_seq - 1, 0)

    @property
    def whole_since(self) -> datetime:
        """No later event has been dropped."""
        if not self.dropped:
            return instant_of(self.created)
        return instant_of(self.state.first_ts if self.state.messages else self.state.last_ts)


class Position(Struct, frozen=True):
    stream_seq: int = 0
    consumer_seq: int = 0  # Counts deliveries, repeated ones too.


class ConsumerInfo(Answer):
    delivered: Position = Position()
    num_pending: int = 0


async def read_extent(bus: Bus) -> Extent:
    try:
        return await bus.api(f"STREAM.INFO.{AUDIT}", None, Extent)
    except Refused as refusal:
        if refusal.code != STREAM_NOT_FOUND:
            raise
        raise BusError(f"it has no stream {AUDIT}: no tokenherd has run on this NATS account") from None


async def replay(bus: Bus, subject: str, start: datetime | int, visit: Callable[[bytes], object]) -> Extent:
    """Visits the events on `subject`, oldest first, as far as the extent that it returns."""
    extent, name = await read_extent(bus), f"replay-{secrets.token_hex(8)}"
    config = {"filter_subject": subject, "ack_policy": "none", "mem_storage": True, "num_replicas": 1}
    # The reader may be a pager that is left open.
    created = await create_consumer(bus, name, start, config | {"inactive_threshold": 3600 * SECOND})
    try:
        subscription, left = await bind(bus, name), created.num_pending
        while left and (messages := await fetch(subscription, min(left, _BATCH), REQUEST_SECONDS)):
            for message in messages:
                if message.metadata.sequence.stream > extent.state.last_seq:
                    return extent
                visit(message.data)
                left = message.metadata.num_pending
        if left and (await read_consumer(bus, name)).num_pending:
            raise BusError("it stopped sending events")
        return extent
    finally:
        await delete_consumer(bus, name)


async def create_consumer(bus: Bus, name: str, start: Start, config: dict[str, Any]) -> ConsumerInfo:
    match start:
        case None:
            policy: dict[str, Any] = {"deliver_policy": "new"}
        case int():
            policy = {"deliver_policy": "by_start_sequence", "opt_start_seq": start}
        case datetime():
            policy = {"deliver_policy": "by_start_time", "opt_start_time": max(start, _EPOCH)}
    request = {"stream_name": AUDIT, "config": {"name": name, **config, **policy}}
    return await bus.api(f"CONSUMER.CREATE.{AUDIT}.{name}", request, ConsumerInfo)


async def read_consumer(bus: Bus, name: str) -> ConsumerInfo:
    return await bus.api(f"CONSUMER.INFO.{AUDIT}.{name}", None, ConsumerInfo)


async def delete_consumer(bus: Bus, name: str) -> None:
    """Best effort: the server removes an idle one by itself."""
    with suppress(BusError):
        await bus.api(f"CONSUMER.DELETE.{AUDIT}.{name}", None, Answer)


async def bind(bus: Bus, consumer: str) -> JetStreamContext.PullSubscription:
    with failures_as_bus_errors():
        return await bus.client.jetstream().pull_subscribe_bind(consumer, AUDIT)


async def fetch(subscription: JetStreamContext.PullSubscription, count: int, seconds: float) -> list[Msg]:
    with failures_as_bus_errors(), suppress(TimeoutError):
        return await subscription.fetch(count, seconds)
    return []
