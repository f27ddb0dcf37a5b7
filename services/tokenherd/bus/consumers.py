"""Taking messages from a stream, never more than can be started at once."""

import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import msgspec
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig

from tokenherd.bus.connection import (
    NEW_CONSUMER_WAITS,
    REQUEST_SECONDS,
    Bus,
    BusError,
    failures_as_bus_errors,
    status_of,
)
from tokenherd.bus.streams import SECOND, WORK
from tokenherd.bus.work_queue import Queue
from tokenherd.telemetry import metrics
from tokenherd.telemetry.heartbeat import Heartbeat

_RECHECK_SECONDS = 0.25  # The limit may rise meanwhile.
PULL_SECONDS = 2
GRACE_SECONDS = 2.5  # For handlers to finish in when the service stops.
_SCAN_BATCH = 500
_FOLLOW_SECONDS = 0.1  # Between batches. A message that is replaced meanwhile is never read.


class _Slots:
    """How many messages a queue may have in hand."""

    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._taken = 0
        self._freed = anyio.Event()

    async def wait_for_room(self) -> int:
        """Returns how many are free."""
        while (free := self._limit() - self._taken) < 1:
            self._freed = anyio.Event()
            with anyio.move_on_after(_RECHECK_SECONDS):
                await self._freed.wait()
        return free

    def take(self) -> Callable[[], None]:
        """Returns the function that frees the slot. Only its first call counts."""
        self._taken += 1
        held = True

        def release() -> None:
            nonlocal held
            self._taken -= held
            held = False
            self._freed.set()

        return release


class _Puller:
    """nats-py's fetch holds messages while it fills a batch. This hands on each as it arrives."""

    def __init__(self, bus: Bus, stream: str, consumer: str) -> None:
        self._bus = bus
        self._next = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._waits = iter(NEW_CONSUMER_WAITS)
        self.inbox = bus.client.new_inbox()
        self.arrive, self.arrived = anyio.create_memory_object_stream[Msg](math.inf)

    async def pull(self, count: int, *, wait: bool = True) -> AsyncIterator[Msg]:
        request = {"batch": count, **({"expires": PULL_SECONDS * SECOND} if wait else {"no_wait": True})}
        for number in range(count):
            message = await (self._receive() if number else self._ask(msgspec.json.encode(request)))
            if message.reply:
                yield message
                continue
            status = message.headers or {}
            if status.get("Status") in ("404", "408"):
                return
            raise BusError(f"a consumer ended: {status.get('Status')} {status.get('Description', '')}")

    async def _ask(self, request: bytes) -> Msg:
        """Returns the first message of the answer."""
        while True:
            with failures_as_bus_errors():
                await self._bus.client.publish(self._next, request, reply=self.inbox)
            first = await self._receive()
            if first.reply or status_of(first) != "503" or (wait := next(self._waits, None)) is None:
                return first
            await anyio.sleep(wait)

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
        subscription = await bus.subscribe(puller.inbox, puller.arrive.send_nowait)
        try:
            yield puller
        finally:
            # What arrived too late goes straight back, rather than wait out its ack timer.
            with anyio.move_on_after(0.5, shield=True), suppress(BusError, anyio.WouldBlock):
                with failures_as_bus_errors():
                    await subscription.drain()  # type: ignore[no-untyped-call]
                while True:
                    if (message := puller.arrived.receive_nowait()).reply:
                        await nak(message, 0)


async def serve(
    bus: Bus,
    queue: Queue,
    handle: Callable[[Msg, Callable[[], None]], Awaitable[None]],
    limit: Callable[[], int],
    ack_wait: float,
) -> None:
    """Shares a durable consumer with the other replicas. The handler must answer each message.

    It is also given a function with which to give up its slot early, if it has long to wait.
    """
    config = ConsumerConfig(
        durable_name=queue.value,
        filter_subject=queue.prefix + ">",
        ack_wait=ack_wait,
        max_ack_pending=-1,  # A delayed nak is a timer, and counts as pending.
        max_deliver=-1,
    )
    with failures_as_bus_errors():
        await bus.jetstream.add_consumer(WORK, config)
    running: set[anyio.CancelScope] = set()
    slots = _Slots(limit)

    async def run(message: Msg, scope: anyio.CancelScope, release: Callable[[], None]) -> None:
        try:
            with scope, metrics.IN_PROGRESS.track_inprogress():
                await handle(message, release)
        finally:
            running.discard(scope)
            release()

    async with anyio.create_task_group() as handlers, _pulling(bus, WORK, queue.value) as puller:
        try:
            with Heartbeat(f"the queue {queue}") as heartbeat:
                while True:
                    free = await slots.wait_for_room()
                    heartbeat.beat()
                    async for message in puller.pull(free):
                        running.add(scope := anyio.CancelScope(shield=True))
                        handlers.start_soon(run, message, scope, slots.take())
        finally:
            for scope in running:
                scope.deadline = anyio.current_time() + GRACE_SECONDS


async def scan(
    bus: Bus,
    stream: str,
    subjects: str,
    visit: Callable[[Msg], Awaitable[None]],
    *,
    headers_only: bool = False,
    then_follow: Callable[[], object] | None = None,
) -> None:
    """Visits every message that is on these subjects now. With `then_follow`, it goes on for ever, and calls
    that each time it has caught up."""
    name, delivered = f"scan-{secrets.token_hex(8)}", 0
    config = ConsumerConfig(
        name,
        filter_subject=subjects,
        ack_policy=AckPolicy.NONE,
        headers_only=headers_only,
        inactive_threshold=30,
        mem_storage=True,
        num_replicas=1,
    )
    with failures_as_bus_errors():
        await bus.jetstream.add_consumer(stream, config)

    async def visit_some(count: int, *, wait: bool) -> int:
        nonlocal delivered
        before = delivered
        async for message in puller.pull(count, wait=wait):
            delivered += 1
            if message.metadata.sequence.consumer != delivered:
                raise BusError(f"a message of {stream} was lost on its way")
            await visit(message)
        return delivered - before

    async with _pulling(bus, stream, name) as puller:
        while True:
            while await visit_some(_SCAN_BATCH, wait=False) == _SCAN_BATCH:
                pass
            if not then_follow:
                break
            then_follow()
            await visit_some(1, wait=True)
            await anyio.sleep(_FOLLOW_SECONDS)
    with failures_as_bus_errors():
        await bus.jetstream.delete_consumer(stream, name)


async def ack(message: Msg) -> None:
    with failures_as_bus_errors():
        await message.ack()


async def nak(message: Msg, seconds: float) -> None:
    """The server keeps this timer, so it outlives a restart of either side."""
    with failures_as_bus_errors():
        await message.nak(delay=max(seconds, 0))


async def in_progress(message: Msg) -> None:
    with failures_as_bus_errors():
        await message.in_progress()
