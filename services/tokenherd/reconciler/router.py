"""From changes to the owners that must look at them."""

from nats.aio.msg import Msg

from tokenherd.bus import records
from tokenherd.bus.connection import Bus
from tokenherd.bus.needs import who_needs
from tokenherd.bus.work import Lane, Wake, could_own, wake_all
from tokenherd.model.kinds import KINDS, can_exist
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Change
from tokenherd.planning.world import EVERY_NAMESPACE
from tokenherd.runtime import Runtime
from tokenherd.telemetry.traces import context_from, current_traceparent


async def route(runtime: Runtime, bus: Bus, messages: list[Msg]) -> None:
    decoded = ((message, records.decode(message.data, Change)) for message in messages)
    changes = [(message, change) for message, change in decoded if change and can_exist(change.ref)]
    needs = await who_needs(bus, list({ref for _, change in changes for ref in _needed_as(change.ref)}))
    wakes: dict[tuple[Ref, Lane], Wake] = {}
    for message, change in changes:
        needy = (owner for ref in _needed_as(change.ref) for owner in needs.get(ref, ()))
        lane = Lane.URGENT if change.urgent else Lane.BULK
        if owners := [own for own in (*change.owners, *needy) if could_own(own) and (own, lane) not in wakes]:
            noticed = message.metadata.timestamp.timestamp()
            with runtime.tracer.start_as_current_span("route", context_from(message.headers)):
                wakes |= {
                    (owner, lane): Wake(owner, lane, current_traceparent(), noticed) for owner in owners
                }
    await wake_all(bus, sorted(wakes.values(), key=lambda wake: wake.lane is Lane.BULK))


def _needed_as(ref: Ref) -> tuple[Ref, ...]:
    if KINDS[ref.kind].custom:  # An owner, which no other uses.
        return ()
    is_a_namespace = (ref.cluster, ref.kind) == (EVERY_NAMESPACE.cluster, EVERY_NAMESPACE.kind)
    return (ref, EVERY_NAMESPACE) if is_a_namespace else (ref,)
