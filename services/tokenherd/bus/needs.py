"""Who uses or waits for an object that does not bear their marks."""

from collections.abc import Sequence

from msgspec import Struct

from tokenherd.bus import records
from tokenherd.bus.connection import Bus
from tokenherd.bus.streams import JOURNAL
from tokenherd.model import stored, subjects
from tokenherd.model.refs import Ref


class _Needs(Struct, frozen=True):
    v: int
    owners: frozenset[Ref]


def _subject(ref: Ref) -> str:
    return f"tokenherd.journal.needs.{subjects.of_ref(ref)}"


async def who_needs(bus: Bus, refs: Sequence[Ref]) -> dict[Ref, frozenset[Ref]]:
    found = await records.read_all(bus, JOURNAL, map(_subject, refs), _Needs)
    return {ref: needs.owners for ref, needs in zip(refs, found, strict=True) if needs}


async def set_need(bus: Bus, ref: Ref, owner: Ref, *, needed: bool) -> bool:
    """Returns whether that changed anything."""
    while True:
        before = await records.read(bus, JOURNAL, _subject(ref), _Needs)
        owners = before.record.owners if before.record else frozenset()
        if (owner in owners) == needed:
            return False
        owners ^= {owner}
        sequence = await records.swap(bus, _subject(ref), before.sequence, _Needs(stored.FORMAT, owners))
        if sequence is not None:
            if not owners:
                await records.forget(bus, JOURNAL, sequence)
            return True
