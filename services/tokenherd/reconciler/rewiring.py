"""Waking owners when a cluster's address, CA or reachability changes. No watch would see that."""

from typing import NoReturn

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import records, view
from tokenherd.bus.connection import AT_ONCE, Bus
from tokenherd.bus.consuming import scan
from tokenherd.bus.streams import CHANGES, JOURNAL
from tokenherd.bus.work import Lane, Wake, could_own, wake_all
from tokenherd.model import stored
from tokenherd.model.names import fingerprint
from tokenherd.model.refs import LOCAL
from tokenherd.reconciler.reach import Reach
from tokenherd.telemetry.traces import current_traceparent

CHECK_SECONDS = 1
_SUBJECT = "tokenherd.journal.endpoints"


class _Endpoints(Struct, frozen=True):
    v: int
    digests: dict[str, str]  # By cluster.


async def follow_clusters(reach: Reach, bus: Bus) -> NoReturn:
    announced = (await records.read(bus, JOURNAL, _SUBJECT, _Endpoints)).record
    before = announced.digests if announced else {}
    removals = reach.fleet.removals
    while True:
        now = {
            cluster.name: fingerprint(
                stored.dump(cluster.transport.endpoint()), str(cluster.name in reach.down)
            )
            for cluster in (reach.fleet.home, *reach.fleet.remotes.values())
        }
        changed = {name for name, _ in before.items() ^ now.items()}
        if removals != reach.fleet.removals:
            # It may have come and gone between two looks, and unseen by the watcher. So all are woken.
            removals, changed = reach.fleet.removals, {*changed, LOCAL}
        if changed:
            if before:  # The objects of a pass that has just ended are not on the bus yet.
                await anyio.sleep(CHECK_SECONDS / 2)
            await _wake_those_on(bus, changed)
            await bus.publish(_SUBJECT, records.encode(_Endpoints(stored.FORMAT, now)))
            before = now
        await anyio.sleep(CHECK_SECONDS)


async def _wake_those_on(bus: Bus, clusters: set[str]) -> None:
    wakes: list[Wake] = []

    async def consider(message: Msg) -> None:
        held = records.decode(message.data, view.Holdings)
        if held and could_own(held.owner) and any(ref.cluster in clusters for ref in held.objects):
            wakes.append(Wake(held.owner, Lane.BULK, current_traceparent()))
        if len(wakes) == AT_ONCE:
            await wake_all(bus, wakes)
            wakes.clear()

    await scan(bus, CHANGES, view.HOLDINGS + ">", consider)
    await wake_all(bus, wakes)
