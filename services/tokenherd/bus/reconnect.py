"""Keeping a service on the bus: waiting for NATS, and starting afresh whenever it was lost or emptied."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio

from tokenherd.bus import kv
from tokenherd.bus.connection import Bus, BusError, StoreFull, connect, without_credentials
from tokenherd.bus.streams import JOURNAL, CannotApply, apply_replication, apply_retention, ensure_streams
from tokenherd.bus.work_queue import measure_backlog
from tokenherd.model.errors import first_of
from tokenherd.model.settings import Settings
from tokenherd.telemetry.health import Dependency, Health
from tokenherd.telemetry.heartbeat import Heartbeat

RETRY_SECONDS = 0.5
STREAM_CHECK_SECONDS = 5
# A small write can fit where a large one does not. So the store counts as full until every refused write
# has had time for a retry.
FULL_RETRY_SECONDS = 4
_PROBE = "tokenherd.journal.probe"


async def stay_connected(
    service: str, settings: Settings, health: Health, work: Callable[[Bus], Awaitable[object]]
) -> NoReturn:
    nats = health.dependency(service, f"NATS at {without_credentials(settings.nats_url)}")
    with Heartbeat(f"the {service}'s connection to NATS") as heartbeat:
        while True:
            heartbeat.beat()
            try:
                async with connect(settings.nats_url, f"tokenherd-{service}") as bus:
                    created = await ensure_streams(bus, settings)
                    unapplied = await _apply_settings(bus, settings)
                    await _probe_store(bus)
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(bus.raise_when_lost)
                        tasks.start_soon(_raise_when_emptied, bus, settings, created, heartbeat)
                        tasks.start_soon(_report_store, bus, settings, nats, unapplied)
                        if settings.listen:
                            tasks.start_soon(measure_backlog, bus)
                        await work(bus)
            except* BusError as errors:
                nats.down(first_of(errors))
            await anyio.sleep(RETRY_SECONDS)


async def _raise_when_emptied(
    bus: Bus, settings: Settings, created: dict[str, object], heartbeat: Heartbeat
) -> NoReturn:
    """A stream's `created` can also change with no loss. Starting afresh then costs one list of each kind."""
    while await ensure_streams(bus, settings) == created:
        heartbeat.beat()
        await anyio.sleep(STREAM_CHECK_SECONDS)
    raise BusError("a stream may have been lost, so it is read again")


async def _apply_settings(bus: Bus, settings: Settings) -> CannotApply | None:
    """A refusal, as of more replicas while a server is down, must not stop the repair of tokens."""
    try:
        await apply_retention(bus, settings)
        await apply_replication(bus, settings)
    except CannotApply as refusal:
        return refusal
    return None


async def _report_store(
    bus: Bus, settings: Settings, nats: Dependency, unapplied: CannotApply | None
) -> NoReturn:
    while True:
        if bus.last_full and anyio.current_time() < bus.last_full[0] + 2 * FULL_RETRY_SECONDS:
            nats.down(f"its store is full ({bus.last_full[1]}). Give JetStream more room")
            await _probe_store(bus)
        elif unapplied:
            nats.down(unapplied)
            await anyio.sleep(STREAM_CHECK_SECONDS)
            unapplied = await _apply_settings(bus, settings)
        else:
            nats.up()
        await anyio.sleep(RETRY_SECONDS)


async def _probe_store(bus: Bus) -> None:
    try:
        await kv.forget(bus, JOURNAL, (await bus.publish(_PROBE, b"")).seq)
    except StoreFull as refusal:
        bus.found_full(refusal)
