"""Reading a busy watch a few times a second rather than once for each event, which saves CPU."""

import socket
import time
from contextlib import suppress

import anyio

TICK_SECONDS = 0.1
CALM_EVENTS = 40  # So many at once, or in a second, are read as they come.
_ENOUGH_BYTES = 64 * 1024


class Lingering:
    def __init__(self, connection: socket.socket | None) -> None:
        self._connection = connection
        self._calm_at = 0.0

    async def after(self, events: int) -> None:
        now = time.monotonic()
        self._calm_at = min(max(self._calm_at, now) + events / CALM_EVENTS, now + 2)
        if self._calm_at > now + 1:
            # The event loop would go on reading while we sleep, so the kernel is told not to wake it.
            self._wake_at(_ENOUGH_BYTES)
            await anyio.sleep(TICK_SECONDS - now % TICK_SECONDS)  # All busy watches wake together.
            self._wake_at(1)

    def _wake_at(self, size: int) -> None:
        if self._connection:
            with suppress(OSError, ValueError):  # It has been closed. The second is uvloop's word for that.
                self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
