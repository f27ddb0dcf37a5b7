"""How many messages a queue may have in hand."""

from collections.abc import Callable

import anyio

_LULL_SECONDS = 0.05
_RECHECK_SECONDS = 0.25


class Slots:
    def __init__(self, limit: Callable[[], int], wave_seconds: float) -> None:
        self._limit, self._wave_seconds = limit, wave_seconds
        self._taken = 0
        self._wanted = 0
        self._freed = anyio.Event()

    async def wait_for_room(self) -> int:
        """Returns how many are free. While they are coming free it lingers for a third of them, since work
        is cheaper in waves."""
        before, give_up_at = None, anyio.current_time() + self._wave_seconds
        while self._taken != before and (left := give_up_at - anyio.current_time()) > 0:
            before = self._taken
            await self._wait_for(self._limit() // 3, min(left, _LULL_SECONDS))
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
