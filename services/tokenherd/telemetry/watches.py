"""How long ago each watch last heard from its API server."""

import time
from collections.abc import Iterator
from typing import Self

from prometheus_client.core import Metric

from tokenherd.model.refs import LOCAL
from tokenherd.telemetry.heartbeat import Heartbeat
from tokenherd.telemetry.metrics import gauge

_open: set["WatchPulse"] = set()


class WatchPulse(Heartbeat):
    def __init__(self, cluster: str, kind: str) -> None:
        super().__init__(f"the watch of {kind} on {cluster}")
        self.labels = ("home" if cluster == LOCAL else "other", kind)
        self.heard_at = self.last

    def __enter__(self) -> Self:
        _open.add(self)
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        _open.remove(self)
        super().__exit__()

    def heard(self) -> None:
        self.beat()
        self.heard_at = self.last


def silences() -> Iterator[Metric]:
    """Of the other clusters, the worst."""
    now, longest = time.monotonic(), dict[tuple[str, ...], float]()
    for watch in _open:
        longest[watch.labels] = max(longest.get(watch.labels, 0), now - watch.heard_at)
    about = "Time since a watch last heard from its API server."
    yield gauge("tokenherd_watch_silence_seconds", about, "cluster kind", longest)
