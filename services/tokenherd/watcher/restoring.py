"""Filling the mirror from the bus, so that a watcher that starts publishes only what has changed."""

from nats.aio.msg import Msg

from tokenherd.bus import records, view
from tokenherd.bus.connection import Bus
from tokenherd.bus.consuming import scan
from tokenherd.bus.streams import CHANGES
from tokenherd.bus.work import could_own
from tokenherd.model import subjects
from tokenherd.model.kinds import can_exist
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Change
from tokenherd.watcher.mirror import Mirror


async def restore(mirror: Mirror, bus: Bus) -> tuple[list[int], set[Ref]]:
    """Returns the sequences of the messages that say nothing once every owner has been woken, and the former
    owners that the last watcher may not have lived to wake."""
    litter: list[int] = []
    former: set[Ref] = set()

    async def restore_change(message: Msg) -> None:
        change = records.decode(message.data, Change)
        sound = change and view.is_sound(change, change.ref) and can_exist(change.ref)
        if change and sound and message.subject == view.OBJECTS + subjects.of_ref(change.ref):
            mirror.see(change.ref, change.snapshot, 0)
            former.update(filter(could_own, change.former_owners))
            if change.snapshot:
                return
        litter.append(message.metadata.sequence.stream)

    async def compare_holdings(message: Msg) -> None:
        holdings = records.decode(message.data, view.Holdings)
        held = mirror.holdings.get(holdings.owner) if holdings else None
        if not (holdings and held and message.subject == view.HOLDINGS + subjects.of_ref(holdings.owner)):
            litter.append(message.metadata.sequence.stream)
        elif holdings.objects == held:
            mirror.stale_holdings.discard(holdings.owner)

    await scan(bus, CHANGES, view.OBJECTS + ">", restore_change)
    await scan(bus, CHANGES, view.HOLDINGS + ">", compare_holdings)
    return litter, former
