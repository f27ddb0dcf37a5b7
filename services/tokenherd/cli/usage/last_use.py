"""Last use, for the commands whose own answer does not depend on it."""

from collections.abc import Sequence

import anyio

from tokenherd.cli.options import installation_name
from tokenherd.cli.output import warn
from tokenherd.embedded_nats.private import find_private_nats
from tokenherd.model.errors import TokenherdError
from tokenherd.model.last_use import NOT_OBSERVED, LastUse
from tokenherd.usage.stream.last_use import Lifetime

_SECONDS = 2
_SECONDS_A_TOKEN = 0.001


def nats_at_hand(url: str | None, name: str | None) -> str | None:
    """The NATS that was named, or that of a running `tokenherd run`. No other address is tried."""
    return url or find_private_nats(installation_name(name))


async def last_uses(url: str | None, tokens: Sequence[Lifetime]) -> list[LastUse]:
    """One for each token. It never fails: what cannot be read was not observed."""
    if url and tokens:
        from tokenherd.bus.connection import connect
        from tokenherd.bus.usage_log import read_last_uses

        try:
            with anyio.move_on_after(_SECONDS + _SECONDS_A_TOKEN * len(tokens)):
                async with connect(url, "tokenherd-cli") as bus:
                    return await read_last_uses(bus, tokens)
            raise TokenherdError("no answer in time")
        except TokenherdError as error:
            warn(f"last use is not shown, since NATS could not be read: {error}")
    return [NOT_OBSERVED] * len(tokens)
