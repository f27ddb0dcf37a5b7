"""Measuring what waits for a reconciler. Timers, such as a renewal's, are not waiting."""

import time
from contextlib import suppress
from typing import NoReturn

import anyio
from nats.js.api import ConsumerInfo

from tokenherd.bus.connection import Bus, Refused, failures_as_bus_errors
from tokenherd.bus.streams import WORK
from tokenherd.bus.work_queue import Queue
from tokenherd.telemetry import metrics

MEASURE_SECONDS = 2


async def measure_backlog(bus: Bus) -> NoReturn:
    """Both services do, so that it is known when either is down."""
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
