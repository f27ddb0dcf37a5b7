"""How many messages a queue may have in hand."""

from collections.abc import Callable

import anyio

_RECHECK_SECONDS = 0.25  # The limit may rise meanwhile.


class Slots:
    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._taken = 0
        self._freed = anyio.Event()

    async def wait_for_room(self) -> int:
        """Returns how many are free."""
        while (free := self._limit() - self._taken) < 1:
            self._freed = anyio.Event()
            with anyio.move_on_after(_RECHECK_SECONDS):
                await self._freed.wait()
        return free

    def take(self) -> Callable[[], None]:
        """Returns the function that frees the slot. Only its first call counts."""
        self._taken += 1
        held = True

        def release() -> None:
            nonlocal held
            self._taken -= held
            held = False
            self._freed.set()

        return release
