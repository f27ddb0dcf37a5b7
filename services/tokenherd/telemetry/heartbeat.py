"""Noticing a loop that has stopped turning. One that waits for a dependency still turns, as it retries."""

import time
from typing import Self

STUCK_SECONDS = 600  # Far past every deadline: the longest is that of a quiet watch.

_running: set["Heartbeat"] = set()


class Heartbeat:
    """Inside its `with` block, a loop must `beat` or /healthz fails."""

    def __init__(self, loop: str) -> None:
        self.loop = loop
        self.last = time.monotonic()

    def __enter__(self) -> Self:
        self.beat()
        _running.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _running.remove(self)

    def beat(self) -> None:
        self.last = time.monotonic()


def stuck_loops() -> list[str]:
    now = time.monotonic()
    return sorted(
        f"{heart.loop}: stuck for {now - heart.last:.0f} s"
        for heart in _running
        if now - heart.last > STUCK_SECONDS
    )
