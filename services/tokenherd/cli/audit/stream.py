"""What `audit` and `history` share: reading the stream, and colouring an event."""

from collections.abc import Callable
from datetime import datetime

from tokenherd.bus.audit_log.replay import Extent, replay, whole_since
from tokenherd.bus.connection import connect
from tokenherd.cli.output import Styled
from tokenherd.model.events.reasons import REPAIRS
from tokenherd.model.events.types import Event

_STYLES = {
    "issued": "green",
    "recovered": "green",
    "passed": "green",
    "invalidated": "red",
    "failed": "red",
    "revoked": "magenta",
    "replaced": "yellow",
    "expiring": "yellow",
    "flagged": "yellow",
}


async def read_stream(
    url: str, subject: str, since: datetime | None, visit: Callable[[bytes], object]
) -> tuple[Extent, datetime]:
    """Also returns the time since which no event has been dropped."""
    async with connect(url, "tokenherd-cli") as bus:
        extent = await replay(bus, subject, since or 1, visit)
        return extent, await whole_since(bus, extent)


def what_and_why(event: Event) -> tuple[Styled, Styled]:
    reason = event.data.reason
    what = Styled(event.what, _STYLES.get(event.what.rpartition(".")[2], ""))
    return what, Styled(reason, "yellow" if reason in REPAIRS else "")
