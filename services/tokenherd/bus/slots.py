"""How many messages a queue may have in hand."""

from collections.abc import Callable

import anyio

_WAVE_SECONDS = 0.05
_RECHECK_SECONDS = 0.25


class Slots:
    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._taken = 0
        self._wanted = 0
        self._freed = anyio.Event()

    async def wait_for_room(self) -> int:
        """Returns how many are free. It lingers for a quarter of them, since work is cheaper in waves."""
        await self._wait_for(self._limit() // 4, _WAVE_SECONDS)
        while (free := self._limit() - self._taken) < 1:
            await self._wait_for(1, _RECHECK_SECONDS)  # The limit may rise meanwhile.
        return free

    def take(self) -> Callable[[], None]:
        """Returns the function that frees the slot. Only its first call counts."""
        self._taken += 1
        held = True

        def release() -> None:
            nonlocal held
            self._taken -= held
            held = False
            if self._limit() - self._taken >= self._wanted:
                self._freed.set()

        return release

    async def _wait_for(self, free: int, seconds: float) -> None:
        if self._limit() - self._taken < free:
            self._wanted, self._freed = free, anyio.Event()
            with anyio.move_on_after(seconds):
                await self._freed.wait()
