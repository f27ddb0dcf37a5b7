"""The watcher's tasks. It reads the clusters that it has the lease on, and writes only to the bus."""

import math
from collections.abc import Iterable, Iterator
from typing import NoReturn

import anyio
import structlog
from anyio.abc import TaskGroup
from prometheus_client.core import Metric

from tokenherd.bus.connection import Bus
from tokenherd.bus.reconnect import stay_connected
from tokenherd.kube.client import Cluster
from tokenherd.model.kinds import (
    ACCOUNT,
    MANAGED,
    MANAGED_TOKEN,
    NAMESPACE,
    ONLY_FOR_TOKENS,
    SIGNING_KEYS,
    Kind,
)
from tokenherd.model.refs import LOCAL
from tokenherd.model.text.phrases import some_of
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.telemetry.health import Dependency
from tokenherd.telemetry.heartbeat import silences
from tokenherd.watcher.cache_tail import CacheTail
from tokenherd.watcher.cache_writer import CacheWriter
from tokenherd.watcher.changes import ChangeHandler
from tokenherd.watcher.enqueue import Enqueuer
from tokenherd.watcher.index import Index
from tokenherd.watcher.journal_tail import JournalTail
from tokenherd.watcher.leases import NAME, LeaseHolder
from tokenherd.watcher.list_watch import ListWatch, follow_signing_keys
from tokenherd.watcher.reach import Reach
from tokenherd.watcher.resync import Resync

# Between the starts of other clusters' watches. Hundreds of TLS handshakes at once would hold up the pings.
START_SECONDS = 0.005
# After the last cluster that it gives up, since others' changes wait while the cache is read again.
RELOAD_SECONDS = 3

log = structlog.get_logger(service="watcher")


async def watch(runtime: Runtime) -> None:
    has_begun = runtime.health.dependency("watcher", "the leases and the cache")
    given_up = set[str]()  # Clusters that only other watchers reach. It outlasts a connection to NATS.
    with metrics.at_each_scrape(silences):
        await stay_connected(
            "watcher",
            runtime.settings,
            runtime.health,
            lambda bus: _Watcher(runtime, bus, given_up).run(has_begun),
        )


class _Watcher:
    """It lasts as long as one connection to NATS."""

    def __init__(self, runtime: Runtime, bus: Bus, given_up: set[str]) -> None:
        self._runtime, self._bus, self._given_up = runtime, bus, given_up
        # Only ManagedTokens have Secrets and other clusters, so no other source needs those rights.
        self._has_tokens = MANAGED_TOKEN.name in runtime.sources
        self._shared_kinds = [
            kind for kind in (NAMESPACE, *MANAGED) if kind not in ONLY_FOR_TOKENS or self._has_tokens
        ]
        self._owner_kinds = [source.kind for source in runtime.sources.values()]
        self._local_kinds = [*self._shared_kinds, *self._owner_kinds]
        cached = {kind.name for kind in (*self._local_kinds, SIGNING_KEYS)}
        self._leases = leases = LeaseHolder(bus, self._known_clusters)
        self._reach = Reach(runtime, bus, leases, given_up)
        self._index, writer = Index(), CacheWriter(bus, leases)
        self._enqueuer = Enqueuer(bus, runtime.tracer, self._index, writer)
        self._handler = ChangeHandler(runtime, self._index, writer, self._enqueuer)
        self._cache = CacheTail(bus, self._index, self._handler, cached, leases.shared)
        self._resync = Resync(
            runtime, bus, self._index, writer, self._enqueuer, self._handler, leases, self._cache
        )
        self._watched_changed, self._starting = anyio.Event(), anyio.Lock()
        self._local_listed = anyio.Event()

    async def run(self, has_begun: Dependency) -> None:
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._leases.run)
            self._runtime.health.before_stop = self._leases.hand_over
            for task in (self._cache.run, self._enqueuer.run, self._follow_leases, self._reach.answer):
                tasks.start_soon(task)
            tasks.start_soon(self._reach.regain, self._runtime.local)
            if self._has_tokens:
                tasks.start_soon(self._runtime.clusters.for_each_remote, self._follow_remote)
            with metrics.at_each_scrape(self._metrics):
                if LOCAL not in self._leases.held:
                    await self._stand_by(has_begun)
                await self._until(LOCAL, watched=True)
                await self._follow_local(tasks, has_begun)

    async def _stand_by(self, has_begun: Dependency) -> None:
        """With an index as current as the cache, so that taking over costs only the lists."""
        while LOCAL not in self._leases.record.holders:  # NATS's store is full.
            await self._leases.changed.wait()
        await self._cache.catch_up()
        await self._runtime.clusters.loaded.wait()
        has_begun.up()
        if LOCAL not in self._leases.held:
            log.info(
                "another watcher is watching the local cluster",
                watcher=self._leases.record.holders.get(LOCAL),
            )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._resync.run, False)
            await self._until(LOCAL, watched=True)
            tasks.cancel_scope.cancel()

    async def _follow_local(self, tasks: TaskGroup, has_begun: Dependency) -> None:
        """Every owner lives there, so this watcher enqueues for all clusters."""
        runtime, watches = self._runtime, self._watches(self._runtime.local, self._local_kinds)
        has_begun.up()
        self._enqueuer.standing_by = False
        journal = JournalTail(self._bus, self._index, self._enqueuer, runtime.sources)
        tasks.start_soon(journal.run)
        tasks.start_soon(self._follow, runtime.local, watches)
        await journal.caught_up.wait()
        await runtime.clusters.loaded.wait()
        for kind in self._shared_kinds:
            await watches[kind].answered.wait()
        for kind in self._owner_kinds:
            tasks.start_soon(self._start_source, kind, watches[kind])
        tasks.start_soon(self._resync.run, True)
        self._local_listed.set()
        for each in watches.values():
            await each.answered.wait()
        log.info("watching", owners=len(self._index.owners()))
        with metrics.at_each_scrape(lambda: self._progress(watches, journal)):
            await anyio.sleep_forever()

    def _known_clusters(self) -> frozenset[str]:
        clusters = self._runtime.clusters
        remotes = clusters.remotes if self._has_tokens and clusters.loaded.is_set() else ()
        return frozenset((LOCAL, *remotes)) - self._given_up

    async def _follow_leases(self) -> NoReturn:
        """A cluster is listed only once the index has all that its last watcher wrote."""
        watched, reload_at = self._cache.watched, math.inf
        while True:
            changed, held = self._leases.changed, self._leases.held
            if lost := watched - held:
                watched -= lost
                reload_at = anyio.current_time() + RELOAD_SECONDS
                self._announce("gave up clusters", lost)
            if held - watched:
                await self._cache.catch_up()
                watched |= (gained := (held & self._leases.held) - watched)
                self._announce("took over clusters", gained)
            with anyio.CancelScope(deadline=reload_at) as waiting:
                await changed.wait()
            if waiting.cancelled_caught:
                reload_at = math.inf
                self._cache.reload()

    def _announce(self, what: str, clusters: set[str]) -> None:
        log.info(what, clusters=some_of(sorted(clusters), 20), watcher=NAME)
        self._watched_changed.set()
        self._watched_changed = anyio.Event()

    async def _until(self, cluster: str, *, watched: bool) -> None:
        while (cluster in self._cache.watched) != watched:
            await self._watched_changed.wait()

    async def _follow_remote(self, cluster: Cluster) -> NoReturn:
        await self._runtime.clusters.loaded.wait()
        self._leases.check_now()
        while True:
            await self._reach.regain(cluster)
            await self._until(cluster.name, watched=True)
            if LOCAL in self._cache.watched:
                await self._local_listed.wait()  # That one first, since every repair waits for it.
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._follow, cluster, self._watches(cluster, self._shared_kinds))
                await self._until(cluster.name, watched=False)
                tasks.cancel_scope.cancel()

    def _watches(self, cluster: Cluster, kinds: Iterable[Kind]) -> dict[Kind, ListWatch]:
        health = self._runtime.health
        return {
            kind: ListWatch(cluster, kind, self._handler, health, self._resync.request)
            for kind in dict.fromkeys(kinds)
        }

    async def _start_source(self, kind: Kind, owners: ListWatch) -> None:
        """Each by itself, so that a source that cannot be listed holds up no other."""
        await owners.listed.wait()
        self._enqueuer.start(kind.name)

    async def _follow(self, cluster: Cluster, watches: dict[Kind, ListWatch]) -> None:
        self._resync.watches.update(watches.values())
        try:
            async with anyio.create_task_group() as tasks:
                # Accounts first, so that a deleted one does not wait for all the lists of a takeover.
                for kind in sorted(watches, key=lambda kind: kind is not ACCOUNT):
                    if cluster.name != LOCAL:
                        async with self._starting:
                            await anyio.sleep(START_SECONDS)
                    tasks.start_soon(watches[kind].run)
                if self._has_tokens:
                    tasks.start_soon(follow_signing_keys, cluster, self._handler, watches[NAMESPACE])
                tasks.start_soon(self._reach.give_up_if_cut_off, cluster, watches.values())
        finally:
            self._resync.watches.difference_update(watches.values())
            for each in watches.values():
                each.close()

    def _metrics(self) -> Iterator[Metric]:
        if self._local_listed.is_set():
            yield from self._handler.tokens.metrics()
        watched = self._cache.watched
        counts = {"home": LOCAL in watched, "other": len(watched - {LOCAL})}
        yield metrics.gauge(
            "tokenherd_watched_clusters", "Clusters that this watcher has.", "cluster", counts
        )
        about = "Changes that the watcher has seen, and has yet to publish or to enqueue an owner for."
        yield metrics.gauge("tokenherd_changes_in_hand", about, "", {(): self._enqueuer.in_hand})

    def _progress(self, watches: dict[Kind, ListWatch], journal: JournalTail) -> Iterator[Metric]:
        """How far it has read. The cache cannot show that, since it lacks other people's RBAC."""
        versions = {kind.name: each.version for kind, each in watches.items() if each.listed.is_set()}
        counts = {kind: self._index.count(LOCAL, kind) for kind in versions}
        yield metrics.gauge("tokenherd_watch_version", "The last resourceVersion seen.", "kind", versions)
        yield metrics.gauge("tokenherd_watched_objects", "Objects of the local cluster.", "kind", counts)
        about = "The last message of the journal that the watcher has read."
        yield metrics.gauge("tokenherd_journal_sequence", about, "", {(): journal.sequence})
