"""What workers tell the watcher of their passes, so that their own writes need not wake the owner again.

These are plain messages that no stream keeps. One that is lost costs a pass that finds nothing to do.
"""

from collections.abc import Callable

from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import records
from tokenherd.bus.connection import Bus, failures_as_bus_errors
from tokenherd.model import stored
from tokenherd.model.refs import Ref

SUBJECT = "tokenherd.receipts"
MOST_OBJECTS = 100  # A larger pass is simply followed by another.

# For each object: the version last read, then that of each write since. Empty while it did not exist.
Versions = tuple[tuple[Ref, tuple[str, ...]], ...]


class Receipt(Struct, frozen=True):
    v: int
    owner: Ref
    versions: Versions | None  # None while the pass is still writing. Empty if it vouches for nothing.


async def send(bus: Bus, owner: Ref, versions: Versions | None) -> None:
    if versions and len(versions) > MOST_OBJECTS:
        versions = ()
    with failures_as_bus_errors():
        await bus.client.publish(SUBJECT, records.encode(Receipt(stored.FORMAT, owner, versions)))


async def listen(bus: Bus, take: Callable[[Receipt], None]) -> None:
    """For as long as the connection lasts."""

    async def on_message(message: Msg) -> None:
        receipt = records.decode(message.data, Receipt)
        if receipt and len(receipt.versions or ()) <= MOST_OBJECTS:
            take(receipt)

    with failures_as_bus_errors():
        await bus.client.subscribe(SUBJECT, cb=on_message)
