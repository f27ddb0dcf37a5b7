"""Subscribes to TOKENHERD_AUDIT: one event at a time, through reconnections.

The consumer has no subject filter. So if its stream sequence grows faster than its count of deliveries,
retention has dropped events. A reader can also change its filters and keep its durable name.
A stream that was lost, or restored from an older copy, no longer holds the last event that was seen.
"""

import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

import anyio
from msgspec import Struct
from nats.aio.msg import Msg
from nats.js.api import ConsumerInfo

from tokenherd.bus.audit_log import replay
from tokenherd.bus.connection import Bus, BusError, Refused, connect, failures_as_bus_errors
from tokenherd.concurrency import task_group
from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.times import rfc3339

ACK_WAIT_SECONDS = 15
LONGEST_RETRY_SECONDS = 60
_PULL_SECONDS = 2
_RECONNECT_SECONDS = 0.5
_CONSUMER_NOT_FOUND = 10014


class Gap(Struct, frozen=True):
    """Events that left the stream before this subscriber saw them, whether its filters fit them or not."""

    count: int | None  # None if it cannot be known, as when NATS lost its data.
    whole_since: datetime  # No later event is missing.

    def __str__(self) -> str:
        since = rfc3339(self.whole_since)
        if self.count is None:
            return f"the audit stream has lost or dropped its events from before {since}"
        return f"retention dropped {self.count:,} unread audit event{'s' * (self.count > 1)} before {since}"


class Lag(Struct):
    events: int = 0  # Not yet acknowledged, whether its filters fit them or not.
    since: datetime | None = None  # When the event that is being handled was stored.


def check_durable(setting: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise TokenherdError(f"{setting} must be 1 to 64 letters, digits, '-' and '_', not {name!r}")


class _Position(Struct, frozen=True):
    stream_seq: int
    consumer_seq: int  # Counts deliveries, repeated ones too.

    @classmethod
    def of(cls, consumer: ConsumerInfo) -> "_Position":
        assert consumer.delivered
        return cls(consumer.delivered.stream_seq, consumer.delivered.consumer_seq)


class Subscriber:
    def __init__(
        self,
        start: replay.Start,
        durable: str | None,
        handle: Callable[[bytes], Awaitable[bool]],
        on_gap: Callable[[Gap], Awaitable[object]],
        on_connection: Callable[[str | None], object],
        *,
        in_order: bool = False,
    ) -> None:
        """`handle` returns False to get the event again later. `on_connection` gets the error, or None.

        With `in_order`, NATS gives no replica an event until the one before it is acknowledged.
        """
        self._start, self._durable, self._in_order = start, durable, in_order
        self.lag = Lag()
        self._name = durable or f"follow-{secrets.token_hex(8)}"
        self._handle, self._on_gap, self._on_connection = handle, on_gap, on_connection
        self._stream_created: datetime | None = None
        self._seen: _Position | None = None
        self._last: replay.Stored | None = None

    async def run(self, url: str) -> NoReturn:
        """Ends only when it is cancelled, or with what a callback raises."""
        # nats-py can swallow a cancellation. A task group repeats one until its task has ended.
        async with task_group() as tasks:
            tasks.start_soon(self._stay_connected, url)
        raise AssertionError("the task cannot return")

    async def _stay_connected(self, url: str) -> NoReturn:
        reported: str | None = ""
        while True:
            try:
                async with connect(url, "tokenherd-audit") as bus:
                    await self._attach(bus)
                    self._on_connection(reported := None)
                    await self._receive(bus)
            except BusError as error:
                if str(error) != reported:
                    self._on_connection(reported := str(error))
            await anyio.sleep(_RECONNECT_SECONDS)

    async def _attach(self, bus: Bus) -> None:
        extent, has_consumer = await replay.read_extent(bus), await self._has_consumer(bus)
        if await self._has_lost_events(bus, extent, has_consumer):
            # Sequences were used again, so only the time tells which events are new.
            self._start = self._last.at if self._last else extent.dropped + 1
            resumed = await replay.first_from(bus, self._start)
            await self._on_gap(Gap(None, resumed.at if resumed else datetime.now(UTC)))
            if has_consumer and not self._durable:
                await replay.delete_consumer(bus, self._name)
                has_consumer = False
            self._seen = self._last = None
        self._stream_created = extent.created
        await (self._check_for_gap(bus) if has_consumer else self._create_consumer(bus, extent))
        assert self._seen
        if self._seen.stream_seq > max(extent.dropped, self._last.seq if self._last else 0):
            self._last = await replay.first_from(bus, self._seen.stream_seq)

    async def _has_lost_events(self, bus: Bus, extent: replay.Extent, has_consumer: bool) -> bool:
        if self._last and self._last.seq > extent.last_seq:
            return True
        if self._last and self._last.seq > extent.dropped:
            return await replay.first_from(bus, self._last.seq) != self._last
        # There is no event to compare. Each of these two signs alone also occurs without a loss.
        return self._stream_created not in (None, extent.created) and not has_consumer

    async def _create_consumer(self, bus: Bus, extent: replay.Extent) -> None:
        start = self._seen.stream_seq + 1 if self._seen else self._start
        life = {"durable_name": self._name} if self._durable else {"inactive_threshold": replay.IDLE_SECONDS}
        # An event that waits for a retry counts as pending, and so would block the others.
        most_pending = 1 if self._in_order else -1
        self._seen = _Position.of(
            await replay.create_consumer(
                bus, self._name, start, ack_wait=ACK_WAIT_SECONDS, max_ack_pending=most_pending, **life
            )
        )
        if isinstance(start, int):
            await self._report_dropped(bus, extent.dropped + 1 - start, extent)
        elif start and extent.dropped and start < (since := await replay.whole_since(bus, extent)):
            await self._on_gap(Gap(None, since))

    async def _has_consumer(self, bus: Bus) -> bool:
        try:
            await replay.read_consumer(bus, self._name)
        except Refused as refusal:
            if refusal.code != _CONSUMER_NOT_FOUND:
                raise
            return False
        return True

    async def _receive(self, bus: Bus) -> NoReturn:
        subscription = await replay.bind(bus, self._name)
        try:
            while True:
                messages = await replay.fetch(subscription, 1, _PULL_SECONDS)
                if messages:
                    await self._deliver(bus, messages[0])
                else:
                    await self._check_for_gap(bus, attached=True)
        except BusError:
            raise
        except BaseException:
            if not self._durable:
                with anyio.move_on_after(1, shield=True):
                    await replay.delete_consumer(bus, self._name)
            raise

    async def _deliver(self, bus: Bus, message: Msg) -> None:
        retry_in: float | None = 0  # If this is cancelled, another replica gets the event at once.
        self.lag = Lag(message.metadata.num_pending + 1, message.metadata.timestamp)
        try:
            async with task_group() as tasks:
                tasks.start_soon(self._extend_ack_deadline, bus, message)
                await self._check_sequence(bus, message)
                done = await self._handle(message.data)
                backoff = min(2 ** min(message.metadata.num_delivered - 1, 10), LONGEST_RETRY_SECONDS)
                retry_in = None if done else backoff
                tasks.cancel_scope.cancel()
        finally:
            self.lag = Lag(self.lag.events - (retry_in is None))
            # A lost ack only causes a repeat, and the next fetch finds the broken connection.
            with anyio.move_on_after(1, shield=True), suppress(BusError), failures_as_bus_errors():
                await (message.ack() if retry_in is None else message.nak(retry_in))

    async def _check_sequence(self, bus: Bus, message: Msg) -> None:
        assert self._seen
        sequence = message.metadata.sequence
        before = _Position(sequence.stream - 1, sequence.consumer - 1)
        self._raise_if_behind(before)
        if before.stream_seq > (accounted := self._accounted_for(before)):
            extent = await replay.read_extent(bus)
            await self._report_dropped(bus, min(extent.dropped, before.stream_seq) - accounted, extent)
        if sequence.stream >= self._seen.stream_seq:
            self._last = replay.Stored.of(message)
        self._seen = _Position(max(sequence.stream, self._seen.stream_seq), sequence.consumer)

    async def _check_for_gap(self, bus: Bus, *, attached: bool = False) -> None:
        # In this order, an event that another replica takes in between cannot count as dropped.
        extent = await replay.read_extent(bus)
        now = _Position.of(await self._read_consumer(bus))
        if attached:
            self._raise_if_behind(now)
        await self._report_dropped(bus, extent.dropped - self._accounted_for(now), extent)
        self._seen = _Position(max(now.stream_seq, extent.dropped), now.consumer_seq)

    def _raise_if_behind(self, position: _Position) -> None:
        """A stream can be restored under a connection that stays up. Attaching again finds what was lost."""
        if self._seen and position.consumer_seq < self._seen.consumer_seq:
            raise BusError("the consumer went back to an earlier state")

    def _accounted_for(self, position: _Position) -> int:
        """The furthest stream sequence that the deliveries up to there, to any replica, can have covered."""
        seen = self._seen or position
        return seen.stream_seq + max(position.consumer_seq - seen.consumer_seq, 0)

    async def _report_dropped(self, bus: Bus, dropped: int, extent: replay.Extent) -> None:
        if dropped > 0:
            await self._on_gap(Gap(dropped, await replay.whole_since(bus, extent)))

    async def _read_consumer(self, bus: Bus) -> ConsumerInfo:
        consumer = await replay.read_consumer(bus, self._name)
        self.lag.events = (consumer.num_pending or 0) + (consumer.num_ack_pending or 0)
        return consumer

    async def _extend_ack_deadline(self, bus: Bus, message: Msg) -> None:
        """However long a handler takes, the event goes to no other replica while this one lives."""
        while True:
            await anyio.sleep(ACK_WAIT_SECONDS / 3)
            with suppress(BusError), failures_as_bus_errors():
                await message.in_progress()
                await self._read_consumer(bus)
