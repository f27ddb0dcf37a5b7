"""Waking every owner when the address or CA that goes into kubeconfigs changes. No watch would see that."""

from typing import NoReturn

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import records, view
from tokenherd.bus.connection import Bus
from tokenherd.bus.consuming import scan
from tokenherd.bus.streams import CHANGES, JOURNAL
from tokenherd.bus.work import Lane, could_own, wake
from tokenherd.model import stored
from tokenherd.model.names import fingerprint
from tokenherd.runtime import Runtime

CHECK_SECONDS = 2
_SUBJECT = "tokenherd.journal.endpoints"


class _Endpoints(Struct, frozen=True):
    v: int
    digest: str


async def follow_endpoints(runtime: Runtime, bus: Bus) -> NoReturn:
    async def wake_holder(message: Msg) -> None:
        holdings = records.decode(message.data, view.Holdings)
        if holdings and holdings.objects and could_own(holdings.owner):
            await wake(bus, holdings.owner, Lane.BULK)

    announced = (await records.read(bus, JOURNAL, _SUBJECT, _Endpoints)).record
    while True:
        current = _Endpoints(stored.FORMAT, fingerprint(stored.dump(runtime.home.transport.endpoint())))
        if current != announced:
            await scan(bus, CHANGES, view.HOLDINGS + ">", wake_holder)
            await bus.publish(_SUBJECT, records.encode(current))
            announced = current
        await anyio.sleep(CHECK_SECONDS)
