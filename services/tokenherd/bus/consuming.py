"""Taking messages from a stream, never more than can be started at once."""

import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
from nats.aio.msg import Msg

from tokenherd.bus.client import REQUEST_SECONDS
from tokenherd.bus.connection import AT_ONCE, Answer, Bus, BusError, failures_as_bus_errors
from tokenherd.bus.queues import Queue
from tokenherd.bus.slots import Slots
from tokenherd.bus.streams import SECOND
from tokenherd.telemetry import metrics
from tokenherd.telemetry.heartbeat import Heartbeat

PULL_SECONDS = 2
GRACE_SECONDS = 2.5  # For handlers to finish in when the service stops.
_SCAN_BATCH = 500


class _Puller:
    """nats-py's fetch holds messages while it fills a batch. This hands on each as it arrives."""

    def __init__(self, bus: Bus, stream: str, consumer: str) -> None:
        self._bus = bus
        self._next = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self.inbox = bus.client.new_inbox()
        self.arrive, self.arrived = anyio.create_memory_object_stream[Msg](math.inf)

    async def on_message(self, message: Msg) -> None:
        self.arrive.send_nowait(message)

    async def pull(self, count: int, *, wait: bool = True) -> AsyncIterator[list[Msg]]:
        """Up to `count` messages, in the groups in which they arrive."""
        request = {"batch": count, **({"expires": PULL_SECONDS * SECOND} if wait else {"no_wait": True})}
        with failures_as_bus_errors():
            await self._bus.client.publish(self._next, msgspec.json.encode(request), reply=self.inbox)
        while count:
            group = [await self._receive()]
            with suppress(anyio.WouldBlock):
                while group[-1].reply and len(group) < count:
                    group.append(self.arrived.receive_nowait())
            end = None if group[-1].reply else group.pop().headers or {}
            if group:
                yield group
            if end is not None:
                if end.get("Status") in ("404", "408"):
                    return
                raise BusError(f"a consumer ended: {end.get('Status')} {end.get('Description', '')}")
            count -= len(group)

    async def _receive(self) -> Msg:
        with suppress(anyio.WouldBlock):
            return self.arrived.receive_nowait()
        with anyio.move_on_after(PULL_SECONDS + REQUEST_SECONDS):
            return await self.arrived.receive()
        raise BusError("a consumer stopped answering")


@asynccontextmanager
async def _pulling(bus: Bus, stream: str, consumer: str) -> AsyncIterator[_Puller]:
    puller = _Puller(bus, stream, consumer)
    with puller.arrive, puller.arrived:
        with failures_as_bus_errors():
            subscription = await bus.client.subscribe(puller.inbox, cb=puller.on_message)
        try:
            yield puller
        finally:
            # What arrived too late goes straight back, rather than wait out its ack timer.
            with anyio.move_on_after(0.5, shield=True), suppress(BusError, anyio.WouldBlock):
                with failures_as_bus_errors():
                    await subscription.drain()  # type: ignore[no-untyped-call]
                while True:
                    if (message := puller.arrived.receive_nowait()).reply:
                        await again_in(message, 0)


@asynccontextmanager
async def _sharing(bus: Bus, queue: Queue, ack_wait: float) -> AsyncIterator[tuple[_Puller, Heartbeat]]:
    config = {
        "durable_name": queue.name,
        "filter_subject": queue.subjects,
        "ack_policy": "explicit",
        "ack_wait": int(ack_wait * SECOND),
        "max_ack_pending": -1,  # A delayed nak is a timer, and counts as pending.
        "max_deliver": -1,
    }
    await _create_consumer(bus, f"DURABLE.CREATE.{queue.stream}.{queue.name}", queue.stream, config)
    async with _pulling(bus, queue.stream, queue.name) as puller:
        with Heartbeat(f"the queue {queue.name}") as heartbeat:
            yield puller, heartbeat


async def serve_in_groups(
    bus: Bus, queue: Queue, handle: Callable[[list[Msg]], Awaitable[None]], *, ack_wait: float
) -> None:
    """For quick work. The handler gets all that has arrived, which is acknowledged when it returns."""
    async with _sharing(bus, queue, ack_wait) as (puller, heartbeat):
        while True:
            heartbeat.beat()
            async for group in puller.pull(AT_ONCE):
                with metrics.IN_HAND.track_inprogress():
                    try:
                        await handle(group)
                    except anyio.get_cancelled_exc_class():
                        await _hand_back(group)
                        raise
                    for message in group:
                        await finish(message)


async def _hand_back(messages: list[Msg]) -> None:
    """So that they need not wait out their ack timers."""
    with anyio.move_on_after(0.5, shield=True), suppress(BusError):
        for message in messages:
            await again_in(message, 0)


async def serve(
    bus: Bus,
    queue: Queue,
    handle: Callable[[Msg, Callable[[], None]], Awaitable[None]],
    *,
    slots: Slots,
    ack_wait: float,
) -> None:
    """The handler must answer each message. It is also given a function with which to give up its slot early,
    if it has long to wait."""
    running: set[anyio.CancelScope] = set()

    async def run(message: Msg, scope: anyio.CancelScope, release: Callable[[], None]) -> None:
        try:
            with scope, metrics.IN_HAND.track_inprogress():
                await handle(message, release)
        finally:
            running.discard(scope)
            release()

    async with anyio.create_task_group() as handlers, _sharing(bus, queue, ack_wait) as (puller, heartbeat):
        try:
            while True:
                free = await slots.wait_for_room()
                heartbeat.beat()
                async for group in puller.pull(free):
                    for message in group:
                        running.add(scope := anyio.CancelScope(shield=True))
                        handlers.start_soon(run, message, scope, slots.take())
        finally:
            for scope in running:
                scope.deadline = anyio.current_time() + GRACE_SECONDS


async def scan(bus: Bus, stream: str, subjects: str, visit: Callable[[Msg], Awaitable[None]]) -> None:
    """Visits every message that is on these subjects now."""
    name = f"scan-{secrets.token_hex(8)}"
    config = {
        "name": name,
        "filter_subject": subjects,
        "ack_policy": "none",
        "inactive_threshold": 30 * SECOND,
        "mem_storage": True,
        "num_replicas": 1,
    }
    await _create_consumer(bus, f"CREATE.{stream}.{name}", stream, config)
    async with _pulling(bus, stream, name) as puller:
        count = _SCAN_BATCH
        while count == _SCAN_BATCH:
            count = 0
            async for group in puller.pull(_SCAN_BATCH, wait=False):
                count += len(group)
                for message in group:
                    await visit(message)
    await bus.api(f"CONSUMER.DELETE.{stream}.{name}", None, Answer)


async def finish(message: Msg) -> None:
    with failures_as_bus_errors():
        await message.ack()


async def again_in(message: Msg, seconds: float) -> None:
    """The server keeps this timer, so it outlives a restart of either side."""
    with failures_as_bus_errors():
        await message.nak(delay=max(seconds, 0))


async def still_working(message: Msg) -> None:
    with failures_as_bus_errors():
        await message.in_progress()


async def _create_consumer(bus: Bus, operation: str, stream: str, config: dict[str, Any]) -> None:
    await bus.api(f"CONSUMER.{operation}", {"stream_name": stream, "config": config}, Answer)
