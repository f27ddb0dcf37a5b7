"""How many reconciles run at once, so that a slow or an overloaded API server holds up no other work."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from tokenherd.bus.work_queue import Queue

MOST_RECONCILES = {Queue.PRIORITY: 16, Queue.NORMAL: 64, Queue.TIMER: 16}
LEAST_SHARE = 1 / 32
RECOVERY_SECONDS = 30  # From nothing to full speed.
BURST_SECONDS = 1  # The requests that were in flight together are refused together, and count once.


class AdaptiveConcurrency:
    """Fewer when the local API server answers 429, and slowly more when it stops."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.stalled: Counter[str] = Counter()  # By cluster: the slow requests whose reconciles hold no slot.
        self._share, self._slowed_at = 1.0, -float("inf")
        self._priority_running = 0
        self._priority_done: anyio.Event | None = None

    @property
    def share(self) -> float:
        """Of full speed."""
        return min(self._share + (self._clock() - self._slowed_at) / RECOVERY_SECONDS, 1)

    def limit(self, queue: Queue) -> int:
        return max(int(MOST_RECONCILES[queue] * self.share), 1)

    def slow_down(self) -> None:
        if self._clock() - self._slowed_at >= BURST_SECONDS:
            self._share, self._slowed_at = max(self.share / 2, LEAST_SHARE), self._clock()

    @contextmanager
    def running_priority_work(self) -> Iterator[None]:
        done = self._priority_done = self._priority_done or anyio.Event()
        self._priority_running += 1
        try:
            yield
        finally:
            self._priority_running -= 1
            if not self._priority_running:
                self._priority_done = None
                done.set()

    async def yield_to_priority_work(self, seconds: float) -> float:
        """Slots of its own do not give priority work the event loop, or the API server's attention.

        Waits for at most so many seconds, and returns how many of them are left.
        """
        if not (self._priority_done and seconds > 0):
            return seconds
        with anyio.move_on_after(seconds) as scope:
            await self._priority_done.wait()
        return scope.deadline - anyio.current_time()
