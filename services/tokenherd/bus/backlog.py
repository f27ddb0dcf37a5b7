"""Measuring what waits for a reconciler. Timers, such as a renewal's, are not waiting."""

import time
from contextlib import suppress
from typing import NoReturn

import anyio
from msgspec import Struct

from tokenherd.bus.connection import Answer, Bus, Refused
from tokenherd.bus.streams import WORK
from tokenherd.bus.trail import ConsumerInfo
from tokenherd.bus.work import Lane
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
            for lane in Lane:
                # No reconciler may have made the consumer yet.
                with suppress(Refused):
                    await _measure(bus, lane)
            await anyio.sleep(MEASURE_SECONDS)
    finally:
        metrics.BACKLOG.clear()
        metrics.BACKLOG_AGE.clear()


async def waiting_in(bus: Bus, lane: Lane) -> int | None:
    """None if no reconciler has made its consumer yet."""
    with suppress(Refused):
        return (await _read(bus, lane)).num_pending
    return None


async def _read(bus: Bus, lane: Lane) -> ConsumerInfo:
    return await bus.api(f"CONSUMER.INFO.{WORK}.{lane}", None, ConsumerInfo)


async def _measure(bus: Bus, lane: Lane) -> None:
    consumer = await _read(bus, lane)
    metrics.BACKLOG.labels(lane).set(consumer.num_pending)
    metrics.BACKLOG_AGE.labels(lane).set(await _age(bus, lane, consumer) if consumer.num_pending else 0)


async def _age(bus: Bus, lane: Lane, consumer: ConsumerInfo) -> float:
    first = {"seq": consumer.delivered.stream_seq + 1, "next_by_subj": lane.prefix + ">"}
    with suppress(Refused):  # It has just been taken.
        stored = (await bus.api(f"STREAM.MSG.GET.{WORK}", first, _Got)).message
        return max(time.time() - instant_of(stored.time).timestamp(), 0)
    return 0
