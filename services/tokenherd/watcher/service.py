"""The watcher's tasks. It reads the clusters, and writes only to the bus."""

from collections.abc import Iterable, Iterator
from functools import partial

import anyio
import structlog
from nats.aio.msg import Msg
from prometheus_client.core import Metric

from tokenherd.bus import cache
from tokenherd.bus.connection import Bus
from tokenherd.bus.consumers import scan
from tokenherd.bus.reconnect import stay_connected
from tokenherd.bus.streams import CHANGES
from tokenherd.kube.client import Cluster
from tokenherd.model.kinds import MANAGED, MANAGED_TOKEN, NAMESPACE, ONLY_FOR_TOKENS, SIGNING_KEYS, Kind
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.telemetry.heartbeat import silences
from tokenherd.watcher.cache_writer import CacheWriter
from tokenherd.watcher.changes import ChangeHandler
from tokenherd.watcher.enqueue import Enqueuer
from tokenherd.watcher.index import Index
from tokenherd.watcher.journal_tail import JournalTail
from tokenherd.watcher.list_watch import ListWatch, follow_signing_keys
from tokenherd.watcher.resync import Resync

log = structlog.get_logger(service="watcher")


async def watch(runtime: Runtime) -> None:
    with metrics.at_each_scrape(silences):
        await stay_connected(
            "watcher", runtime.settings, runtime.health, lambda bus: _Watcher(runtime, bus).run()
        )


class _Watcher:
    """It lasts as long as one connection to NATS."""

    def __init__(self, runtime: Runtime, bus: Bus) -> None:
        self._runtime, self._bus = runtime, bus
        self._index, writer = Index(), CacheWriter(bus)
        self._enqueuer = Enqueuer(bus, runtime.tracer, self._index, writer)
        self._handler = ChangeHandler(runtime, self._index, writer, self._enqueuer)
        self._tail = JournalTail(bus, self._index, self._enqueuer, runtime.sources)
        self._resync = Resync(runtime, bus, self._index, writer, self._enqueuer, self._handler)
        # Only ManagedTokens have Secrets and other clusters, so no other source needs those rights.
        self._has_tokens = MANAGED_TOKEN.name in runtime.sources
        self._shared_kinds = [
            kind for kind in (NAMESPACE, *MANAGED) if kind not in ONLY_FOR_TOKENS or self._has_tokens
        ]

    async def run(self) -> None:
        runtime = self._runtime
        owner_kinds = [source.kind for source in runtime.sources.values()]
        kinds = [*self._shared_kinds, *owner_kinds]
        watches, cached = self._watches(runtime.local, kinds), {kind.name for kind in (*kinds, SIGNING_KEYS)}
        await scan(self._bus, CHANGES, cache.EVERYTHING, partial(self._load, cached))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._enqueuer.run)
            tasks.start_soon(self._tail.run)
            tasks.start_soon(self._follow, runtime.local, watches)
            await self._tail.caught_up.wait()
            await runtime.clusters.loaded.wait()
            for kind in self._shared_kinds:
                await watches[kind].answered.wait()
            if self._has_tokens:
                tasks.start_soon(runtime.clusters.for_each_remote, self._follow_remote)
            for kind in owner_kinds:
                tasks.start_soon(self._start_source, kind, watches[kind])
            tasks.start_soon(self._resync.run)
            with metrics.at_each_scrape(self._metrics):
                for each in watches.values():
                    await each.answered.wait()
                log.info("watching", owners=len(self._index.owners()))
                await anyio.sleep_forever()

    def _watches(self, cluster: Cluster, kinds: Iterable[Kind]) -> dict[Kind, ListWatch]:
        health = self._runtime.health
        return {
            kind: ListWatch(cluster, kind, self._handler, health, self._resync.request)
            for kind in dict.fromkeys(kinds)
        }

    async def _load(self, watched: set[str], message: Msg) -> None:
        self._handler.load(message, watched)

    async def _start_source(self, kind: Kind, owners: ListWatch) -> None:
        """Each by itself, so that a source that cannot be listed holds up no other."""
        await owners.listed.wait()
        self._enqueuer.start(kind.name)

    async def _follow_remote(self, cluster: Cluster) -> None:
        await self._follow(cluster, self._watches(cluster, self._shared_kinds))

    async def _follow(self, cluster: Cluster, watches: dict[Kind, ListWatch]) -> None:
        self._resync.watches.update(watches.values())
        try:
            async with anyio.create_task_group() as tasks:
                for each in watches.values():
                    tasks.start_soon(each.run)
                if self._has_tokens:
                    tasks.start_soon(follow_signing_keys, cluster, self._handler, watches[NAMESPACE])
        finally:
            self._resync.watches.difference_update(watches.values())

    def _metrics(self) -> Iterator[Metric]:
        yield from self._handler.tokens.metrics()
        about = "Changes that the watcher has seen, and has yet to publish or to enqueue an owner for."
        yield metrics.gauge("tokenherd_changes_in_hand", about, "", {(): self._enqueuer.in_hand})
