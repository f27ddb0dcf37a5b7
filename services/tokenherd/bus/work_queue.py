"""TOKENHERD_WORK: reconcile requests. A change, a timer and a resync each have one subject for an owner.

The newest message on a subject replaces the older. So requests coalesce, and none displaces another kind.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from typing import NoReturn

import anyio
from msgspec import Struct
from nats.aio.msg import Msg
from nats.js.api import ConsumerInfo

from tokenherd.bus import kv
from tokenherd.bus.connection import AT_ONCE, Bus, Refused, Sent, all_stored, failures_as_bus_errors
from tokenherd.bus.streams import WORK
from tokenherd.concurrency import in_batches
from tokenherd.model.events import subjects
from tokenherd.model.events.types import Cause
from tokenherd.model.kinds import could_own
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.telemetry import metrics

TIMER, RESYNC = Cause("timer"), Cause("resync")
MEASURE_SECONDS = 2


class Queue(StrEnum):
    """Each has a consumer and workers of its own, so that a backlog in one delays no other."""

    PRIORITY = "urgent"  # A token may have died, or must.
    NORMAL = "bulk"
    TIMER = "timer"

    @property
    def prefix(self) -> str:
        return f"tokenherd.work.{self}."


class Request(Struct, frozen=True, omit_defaults=True):
    v: int
    owner: Ref
    cause: Cause = RESYNC
    digest: str = ""  # Of the state that the watcher saw. With none, the owner is reconciled in any case.
    noticed: float | None = None  # When the watcher saw the change.


async def enqueue(bus: Bus, requests: Iterable[tuple[Queue, Request, str]]) -> None:
    """Each with its traceparent."""
    for batch in in_batches(requests, AT_ONCE):
        await all_stored([await _send(bus, *each) for each in batch])


async def set_timers(bus: Bus, owners: Iterable[Ref]) -> None:
    """The time itself is in the owner's journal entry, so a late or a repeated message does no harm."""
    await enqueue(bus, ((Queue.TIMER, Request(versioned_json.FORMAT, owner, TIMER), "") for owner in owners))


def request_in(message: Msg) -> Request | None:
    request = kv.decode(message.data, Request)
    return request if request and could_own(request.owner) else None


async def _send(bus: Bus, queue: Queue, request: Request, traceparent: str) -> Sent:
    subject = queue.prefix + subjects.of_ref(request.owner) + (".resync" if request.cause == RESYNC else "")
    return await bus.send(subject, kv.encode(request), {"traceparent": traceparent} if traceparent else None)


async def measure_backlog(bus: Bus) -> NoReturn:
    """Both services do, so that it is known when either is down. A timer that is not due is no backlog."""
    try:
        while True:
            for queue in Queue:
                # No reconciler may have made the consumer yet.
                with suppress(Refused):
                    await _measure(bus, queue)
            await anyio.sleep(MEASURE_SECONDS)
    finally:
        metrics.BACKLOG.clear()
        metrics.BACKLOG_AGE.clear()


async def _measure(bus: Bus, queue: Queue) -> None:
    with failures_as_bus_errors():
        consumer = await bus.jetstream.consumer_info(WORK, queue.value)
    metrics.BACKLOG.labels(queue).set(consumer.num_pending or 0)
    metrics.BACKLOG_AGE.labels(queue).set(await _age(bus, queue, consumer) if consumer.num_pending else 0)


async def _age(bus: Bus, queue: Queue, consumer: ConsumerInfo) -> float:
    first = consumer.delivered.stream_seq + 1 if consumer.delivered else 1
    with suppress(Refused), failures_as_bus_errors():  # It may just have been taken.
        if stored := (await bus.jetstream.get_msg(WORK, first, queue.prefix + ">", next=True)).time:
            return max(time.time() - stored.timestamp(), 0)
    return 0
