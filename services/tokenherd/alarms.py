"""Timers for what nearly always ends in time. One of the loop's for each request costs too much."""

import asyncio
import math
from collections.abc import Callable

_GRAIN_SECONDS = 0.01  # An alarm may ring so late.

Ring = Callable[[], object]


class Alarms:
    """They share one timer, which is left to run out when they are cancelled."""

    def __init__(self) -> None:
        self._due: dict[Ring, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def set(self, ring: Ring, when: float) -> None:
        """`when` is by the loop's clock."""
        self._due[ring] = when
        if when < self._timer_at:
            self._arm(when)

    def cancel(self, ring: Ring) -> None:
        self._due.pop(ring, None)

    def _arm(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = asyncio.get_running_loop().call_at(when, self._ring), when

    def _ring(self) -> None:
        now = asyncio.get_running_loop().time()
        ringing = [ring for ring, when in self._due.items() if when <= now]
        self._timer, self._timer_at = None, math.inf
        if later := [when for when in self._due.values() if when > now]:
            self._arm(max(min(later), now + _GRAIN_SECONDS))
        for ring in ringing:
            if self._due.pop(ring, None) is not None:
                ring()
