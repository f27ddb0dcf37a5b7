"""From a change to the owners that must look at it."""

from nats.aio.msg import Msg

from tokenherd.bus import records
from tokenherd.bus.connection import Bus
from tokenherd.bus.consuming import finish
from tokenherd.bus.needs import who_needs
from tokenherd.bus.work import Lane, could_own, wake
from tokenherd.concurrency import for_each
from tokenherd.model.kinds import can_exist
from tokenherd.model.snapshot import Change
from tokenherd.planning.world import EVERY_NAMESPACE
from tokenherd.runtime import Runtime
from tokenherd.telemetry.traces import context_from


async def route(runtime: Runtime, bus: Bus, message: Msg, _step_aside: object) -> None:
    change = records.decode(message.data, Change)
    if change and can_exist(change.ref):
        owners = {*change.owners, *await who_needs(bus, change.ref)}
        if (change.ref.cluster, change.ref.kind) == (EVERY_NAMESPACE.cluster, EVERY_NAMESPACE.kind):
            owners |= await who_needs(bus, EVERY_NAMESPACE)
        owners = set(filter(could_own, owners))
        if owners:
            lane = Lane.URGENT if change.urgent else Lane.BULK
            noticed = message.metadata.timestamp.timestamp()
            with runtime.tracer.start_as_current_span("route", context_from(message.headers)):
                await for_each(owners, lambda owner: wake(bus, owner, lane, noticed))
    await finish(message)
