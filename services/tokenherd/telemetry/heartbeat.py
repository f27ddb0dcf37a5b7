"""Detects a loop that is stuck, and a watch that is silent. A loop that keeps retrying is not stuck."""

import time
from collections.abc import Iterator
from typing import Self

from prometheus_client.core import Metric

from tokenherd.model.refs import LOCAL
from tokenherd.telemetry.metrics import gauge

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


class WatchHeartbeat(Heartbeat):
    def __init__(self, cluster: str, kind: str) -> None:
        super().__init__(f"the watch of {kind} on {cluster}")
        self.labels = ("home" if cluster == LOCAL else "other", kind)
        self.heard_at = self.last

    def heard(self) -> None:
        """The API server has answered."""
        self.beat()
        self.heard_at = self.last


def stuck_loops() -> list[str]:
    now = time.monotonic()
    return sorted(
        f"{each.loop}: stuck for {now - each.last:.0f} s"
        for each in _running
        if now - each.last > STUCK_SECONDS
    )


def silences() -> Iterator[Metric]:
    """The other clusters share one label, which gets the longest silence."""
    now, longest = time.monotonic(), dict[tuple[str, ...], float]()
    for watch in _running:
        if isinstance(watch, WatchHeartbeat):
            longest[watch.labels] = max(longest.get(watch.labels, 0), now - watch.heard_at)
    about = "Time since a watch last heard from its API server."
    yield gauge("tokenherd_watch_silence_seconds", about, "cluster kind", longest)
