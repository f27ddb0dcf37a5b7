"""Publishing what no watch would see: a cluster's address, CA and health, and the guard's state."""

from contextlib import suppress
from typing import NoReturn

import anyio
from nats.aio.msg import Msg

from tokenherd.bus import journal, kv
from tokenherd.bus.connection import Bus, StoreFull
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import JOURNAL
from tokenherd.kube.errors import KubeError
from tokenherd.model.api.cluster_labels import EVERY_CLUSTER
from tokenherd.model.kinds import CLUSTER_STATE, cluster_state, guard_state
from tokenherd.model.refs import LOCAL, Ref, is_dns_label
from tokenherd.reconciler.cluster_health import ClusterHealth
from tokenherd.reconciler.lookups.admission import AdmissionCheck
from tokenherd.runtime import Runtime

CHECK_SECONDS = 1
RELOAD_SECONDS = 30
GUARD_SECONDS = 3  # While it is missing.


class StatePublisher:
    def __init__(self, runtime: Runtime, bus: Bus, health: ClusterHealth, guard: AdmissionCheck) -> None:
        self._runtime, self._bus, self._health, self._guard = runtime, bus, health, guard
        self._published: dict[Ref, str] = {}

    async def run(self) -> None:
        await scan(self._bus, JOURNAL, journal.STATES + ">", self._load)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_guard)
            tasks.start_soon(self._follow_clusters)
            while True:
                # Another reconciler may have published something else, and stopped.
                await anyio.sleep(min(RELOAD_SECONDS, self._runtime.settings.resync))
                await scan(self._bus, JOURNAL, journal.STATES + ">", self._load)

    async def _load(self, message: Msg) -> None:
        if state := kv.decode(message.data, journal.State):
            self._published[state.ref] = state.version

    async def _follow_clusters(self) -> NoReturn:
        clusters = self._runtime.clusters
        revisions = clusters.revisions.copy()
        while True:
            published = (ref.name for ref in self._published if ref.kind == CLUSTER_STATE)
            for name in filter(is_dns_label, {LOCAL, *published, *clusters.revisions}):
                if revisions[name] != clusters.revisions[name]:
                    # It may have come and gone between two looks, or have other credentials.
                    revisions[name] = clusters.revisions[name]
                    self._published[cluster_state(name)] = "outdated"
                await self._publish(cluster_state(name), self._health.version(name))
            await self._publish(EVERY_CLUSTER, clusters.labels.version)
            await anyio.sleep(CHECK_SECONDS)

    async def _follow_guard(self) -> NoReturn:
        """It is read only while it is known to be missing. A reconcile is what finds that out."""
        while True:
            for kind in self._runtime.sources:
                if self._guard.last_answers.get(kind) or self._published.get(guard_state(kind)):
                    with suppress(KubeError):
                        if kind in self._guard.last_answers:
                            await self._publish(guard_state(kind), self._guard.last_answers[kind])
                        await self._publish(guard_state(kind), await self._guard.fault(kind))
            await anyio.sleep(GUARD_SECONDS)

    async def _publish(self, ref: Ref, version: str) -> None:
        if self._published.get(ref, "") != version:
            with suppress(StoreFull):
                await journal.publish_state(self._bus, ref, version)
                self._published[ref] = version
