"""TOKENHERD_CHANGES: the feed of changes, which is also the workers' view of the cluster."""

import random
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.bus import records
from tokenherd.bus.connection import Bus
from tokenherd.bus.streams import CHANGES
from tokenherd.model import stored, subjects
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Change
from tokenherd.telemetry.traces import current_traceparent

OBJECTS = "tokenherd.changes.object."
NAMESPACES = OBJECTS + "local.namespace.>"
HOLDINGS = "tokenherd.changes.holdings."


class Holdings(Struct, frozen=True):
    """The objects whose marks name one owner. This is how orphans are found."""

    v: int
    owner: Ref
    objects: frozenset[Ref]


async def publish_change(bus: Bus, change: Change) -> int:
    body = records.encode(change)
    if len(body) > bus.room and change.snapshot:
        outline = replace(change.snapshot, labels={}, annotations={}, fields={})
        body = records.encode(replace(change, snapshot=outline, oversized=True))
    headers = {"traceparent": current_traceparent()}
    return (await bus.publish(OBJECTS + subjects.of_ref(change.ref), body, headers)).seq


async def read_changes(bus: Bus, refs: Sequence[Ref]) -> list[Change | None]:
    changes = await records.glance(bus, CHANGES, (OBJECTS + subjects.of_ref(ref) for ref in refs), Change)
    return [
        change if change and is_sound(change, ref) else None
        for ref, change in zip(refs, changes, strict=True)
    ]


def is_sound(change: Change, ref: Ref) -> bool:
    return change.ref == ref and (change.snapshot is None or change.snapshot.ref == ref)


async def publish_holdings(bus: Bus, owner: Ref, objects: frozenset[Ref]) -> int:
    # What does not fit now is listed once the rest has been dealt with.
    while len(body := records.encode(Holdings(stored.FORMAT, owner, objects))) > bus.room:
        objects = frozenset(random.sample(list(objects), len(objects) // 2))
    return (await bus.publish(HOLDINGS + subjects.of_ref(owner), body)).seq


async def read_holdings(bus: Bus, owner: Ref) -> frozenset[Ref]:
    (holdings,) = await records.glance(bus, CHANGES, [HOLDINGS + subjects.of_ref(owner)], Holdings)
    return holdings.objects if holdings else frozenset()
