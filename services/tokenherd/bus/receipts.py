"""What workers tell the watcher of their passes, so that their own writes need not wake the owner again.

These are plain messages that no stream keeps. One that is lost costs an idle pass, and a short wait.
"""

from collections.abc import Callable

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus.connection import Bus, failures_as_bus_errors
from tokenherd.model import stored
from tokenherd.model.refs import Ref

SUBJECT = "tokenherd.receipts"
# A larger pass is simply followed by another. The watcher keeps receipts, and anyone on the bus can send one.
_MOST_BYTES = 8 * 1024

# For each object: the version last read, then that of each write since. Empty while it did not exist.
Versions = tuple[tuple[Ref, tuple[str, ...]], ...]


class Receipt(Struct, frozen=True):
    v: int
    owner: Ref
    versions: Versions | None  # None while the pass is still writing. Empty if it vouches for nothing.


async def send(bus: Bus, owner: Ref, versions: Versions | None) -> None:
    if len(body := msgspec.json.encode(Receipt(stored.FORMAT, owner, versions))) > _MOST_BYTES:
        return await send(bus, owner, ())
    with failures_as_bus_errors():
        return await bus.client.publish(SUBJECT, body)


async def listen(bus: Bus, take: Callable[[Receipt], None]) -> None:
    """For as long as the connection lasts."""

    async def on_message(message: Msg) -> None:
        if len(message.data) <= _MOST_BYTES and (receipt := stored.load(message.data, Receipt)):
            take(receipt)

    with failures_as_bus_errors():
        await bus.client.subscribe(SUBJECT, cb=on_message)
