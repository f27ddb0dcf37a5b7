"""Waking owners though nothing was seen to change: each hour, and after a gap in a watch.

A list cannot show an object that was made and deleted since the last one, and an owner may rest on just that.
"""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio

from tokenherd.model.refs import LOCAL

ROUND_SECONDS = 3600
GATHERING_SECONDS = 2  # One outage breaks all watches, and they come back one by one.
OWNERS_A_SECOND = 100  # A watch that keeps breaking must not keep the workers busy.


class Rounds:
    def __init__(self) -> None:
        self._gaps: set[str] = set()
        self._a_gap = anyio.Event()

    def after_a_gap(self, cluster: str) -> None:
        """Once the list that ends it has been seen."""
        self._gaps.add(cluster)
        self._a_gap.set()

    async def for_ever(
        self, wake_everyone: Callable[[], Awaitable[int]], wake_those_on: Callable[[set[str]], Awaitable[int]]
    ) -> NoReturn:
        """Both return how many they woke. A gap on another cluster troubles only the owners that use it."""
        while True:
            self._take_gaps()
            woken, next_round = await wake_everyone(), anyio.current_time() + ROUND_SECONDS
            while LOCAL not in (clusters := await self._next_gaps(woken, next_round)):
                woken = await wake_those_on(clusters)

    async def _next_gaps(self, woken: int, next_round: float) -> set[str]:
        with anyio.CancelScope(deadline=next_round):
            await anyio.sleep(woken / OWNERS_A_SECOND)
            await self._a_gap.wait()
            await anyio.sleep(GATHERING_SECONDS)
            return self._take_gaps()
        return {LOCAL}

    def _take_gaps(self) -> set[str]:
        gaps, self._gaps, self._a_gap = self._gaps, set(), anyio.Event()
        return gaps
