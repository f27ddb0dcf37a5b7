"""Measuring what waits for a reconciler. Timers, such as a renewal's, are not waiting."""

import time
from contextlib import suppress
from typing import NoReturn

import anyio
from msgspec import Struct

from tokenherd.bus.connection import Answer, Bus, Refused
from tokenherd.bus.queues import LANES, ROUTER, Queue
from tokenherd.bus.trail import ConsumerInfo
from tokenherd.model.events import instant_of
from tokenherd.telemetry import metrics

MEASURE_SECONDS = 2


class _Message(Struct, frozen=True):
    time: str = ""


class _Got(Answer):
    message: _Message = _Message()


async def measure_backlog(bus: Bus) -> NoReturn:
    """Both services do, so that it is known when either is down."""
    try:
        while True:
            for queue in (ROUTER, *LANES.values()):
                # No reconciler may have made the consumer yet.
                with suppress(Refused):
                    await _measure(bus, queue)
            await anyio.sleep(MEASURE_SECONDS)
    finally:
        metrics.BACKLOG.clear()
        metrics.BACKLOG_AGE.clear()


async def _measure(bus: Bus, queue: Queue) -> None:
    consumer = await bus.api(f"CONSUMER.INFO.{queue.stream}.{queue.name}", None, ConsumerInfo)
    metrics.BACKLOG.labels(queue.name).set(consumer.num_pending)
    metrics.BACKLOG_AGE.labels(queue.name).set(
        await _age(bus, queue, consumer) if consumer.num_pending else 0
    )


async def _age(bus: Bus, queue: Queue, consumer: ConsumerInfo) -> float:
    first = {"seq": consumer.delivered.stream_seq + 1, "next_by_subj": queue.subjects}
    with suppress(Refused):  # It has just been taken.
        stored = (await bus.api(f"STREAM.MSG.GET.{queue.stream}", first, _Got)).message
        return max(time.time() - instant_of(stored.time).timestamp(), 0)
    return 0
