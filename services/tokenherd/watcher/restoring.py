"""Filling the mirror from the bus, so that a watcher that starts publishes only what has changed."""

from collections.abc import Awaitable, Callable

import anyio
import structlog
from nats.aio.msg import Msg

from tokenherd.bus import records, view
from tokenherd.bus.connection import Answer, Bus
from tokenherd.bus.consuming import scan
from tokenherd.bus.streams import CHANGES, count_messages
from tokenherd.bus.work import could_own
from tokenherd.model import subjects
from tokenherd.model.kinds import can_exist
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Change
from tokenherd.watcher.mirror import Mirror

TRIES = 3
RETRY_SECONDS = 1

log = structlog.get_logger(service="watcher")


class Restored:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self.litter: list[int] = []  # Messages that say nothing once every owner has been woken.
        self.former_owners: set[Ref] = set()  # The last watcher may not have lived to wake them.
        self.messages = 0

    async def take_change(self, message: Msg) -> None:
        self.messages += 1
        change = records.decode(message.data, Change)
        sound = change and view.is_sound(change, change.ref) and can_exist(change.ref)
        if change and sound and message.subject == view.OBJECTS + subjects.of_ref(change.ref):
            self.mirror.see(change.ref, change.snapshot, 0)
            self.former_owners.update(filter(could_own, change.former_owners))
            if change.snapshot:
                return
        self.litter.append(message.metadata.sequence.stream)

    async def take_holdings(self, message: Msg) -> None:
        self.messages += 1
        holdings = records.decode(message.data, view.Holdings)
        held = self.mirror.holdings.get(holdings.owner) if holdings else None
        if not (holdings and held and message.subject == view.HOLDINGS + subjects.of_ref(holdings.owner)):
            self.litter.append(message.metadata.sequence.stream)
        elif holdings.objects == held:
            self.mirror.stale_holdings.discard(holdings.owner)


async def restore(bus: Bus, new_mirror: Callable[[], Mirror]) -> Restored:
    """A scan may be served by a replica that is behind. An object that it misses, and that has been deleted
    since, would stay in the view for good. So it must match the leader's word, or the view starts empty."""
    for _ in range(TRIES):
        restored = Restored(new_mirror())
        if (
            await _scan_to_the_newest(bus, view.OBJECTS, restored.take_change)
            and await _scan_to_the_newest(bus, view.HOLDINGS, restored.take_holdings)
            and restored.messages >= await count_messages(bus, CHANGES)
        ):
            return restored
        await anyio.sleep(RETRY_SECONDS)
    log.warning("the view cannot be read whole, so it is made anew")
    await bus.api(f"STREAM.PURGE.{CHANGES}", None, Answer)
    return Restored(new_mirror())


async def _scan_to_the_newest(bus: Bus, prefix: str, take: Callable[[Msg], Awaitable[None]]) -> bool:
    newest, reached = await records.newest_sequence(bus, CHANGES, prefix + ">"), 0

    async def visit(message: Msg) -> None:
        nonlocal reached
        reached = message.metadata.sequence.stream
        await take(message)

    await scan(bus, CHANGES, prefix + ">", visit)
    return reached >= newest
