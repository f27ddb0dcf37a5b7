"""TOKENHERD_CHANGES: the newest change of each object, which is the workers' view of the cluster."""

import random
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.bus import records
from tokenherd.bus.connection import Bus, Sent
from tokenherd.bus.streams import CHANGES
from tokenherd.model import stored, subjects
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Change

OBJECTS = "tokenherd.changes.object."
NAMESPACES = OBJECTS + "local.namespace.>"
HOLDINGS = "tokenherd.changes.holdings."


class Holdings(Struct, frozen=True):
    """The objects whose marks name one owner. This is how orphans are found."""

    v: int
    owner: Ref
    objects: frozenset[Ref]


async def send_change(bus: Bus, change: Change) -> Sent:
    body = records.encode(change)
    if len(body) > bus.room and change.snapshot:
        outline = replace(change.snapshot, labels={}, annotations={}, fields={})
        body = records.encode(replace(change, snapshot=outline, oversized=True))
    return await bus.send(OBJECTS + subjects.of_ref(change.ref), body)


async def read_changes(bus: Bus, refs: Sequence[Ref]) -> list[Change | None]:
    changes = await records.read_all(bus, CHANGES, (OBJECTS + subjects.of_ref(ref) for ref in refs), Change)
    return [
        change if change and is_sound(change, ref) else None
        for ref, change in zip(refs, changes, strict=True)
    ]


def is_sound(change: Change, ref: Ref) -> bool:
    return change.ref == ref and (change.snapshot is None or change.snapshot.ref == ref)


async def send_holdings(bus: Bus, owner: Ref, objects: frozenset[Ref]) -> Sent:
    # What does not fit now is listed once the rest has been dealt with.
    while len(body := records.encode(Holdings(stored.FORMAT, owner, objects))) > bus.room:
        objects = frozenset(random.sample(list(objects), len(objects) // 2))
    return await bus.send(HOLDINGS + subjects.of_ref(owner), body)


async def ask_for_holdings(bus: Bus, owner: Ref) -> records.Asked[Holdings]:
    return await records.ask(bus, CHANGES, HOLDINGS + subjects.of_ref(owner), Holdings)
