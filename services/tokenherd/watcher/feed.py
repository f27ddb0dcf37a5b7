"""Following one kind on one cluster: list, then watch from the list's version, for ever."""

from typing import NoReturn

import anyio

from tokenherd.kube.cluster import Cluster, NotServed, WatchExpired
from tokenherd.kube.errors import KubeError, Unreachable
from tokenherd.model.kinds import MANAGED_TOKEN, Kind
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.telemetry.health import Health
from tokenherd.telemetry.watches import WatchPulse
from tokenherd.watcher.publisher import Publisher

RELIST_SECONDS = 3600
RETRY_SECONDS = 1
LONGEST_REMOTE_RETRY = 5


class Feed:
    def __init__(self, cluster: Cluster, kind: Kind, publisher: Publisher, health: Health) -> None:
        self._cluster, self._kind, self._publisher = cluster, kind, publisher
        at_home = cluster.name == LOCAL
        server = "the API server" if at_home else f"the cluster {cluster.name}"
        self._server = health.dependency("watcher", server, essential=at_home)
        # One line for a cluster that refuses us is enough.
        self._api = health.dependency("watcher", f"the list of {kind.plural}") if at_home else self._server
        self._longest_wait = RETRY_SECONDS if at_home else LONGEST_REMOTE_RETRY
        self._pulse = WatchPulse(cluster.name, kind.name)
        self.listed, self.next_list = anyio.Event(), anyio.Event()

    async def follow(self) -> NoReturn:
        with self._pulse:
            await self._follow()

    async def _follow(self) -> NoReturn:
        failures = 0
        while True:
            self._pulse.beat()
            try:
                version, failures = await self._list(), 0
                self._publisher.rounds.after_a_gap(self._cluster.name)
                self._server.up()
                self._api.up()
                self.listed.set()
                self.next_list.set()
                self.next_list = anyio.Event()
                await self._watch(version)
                continue
            except WatchExpired:
                pass
            except NotServed as error:
                await self._not_served(error)
            except Unreachable as error:
                self._server.down(error)
            except KubeError as error:
                self._api.down(error)
            failures += 1
            await anyio.sleep(min(failures * RETRY_SECONDS, self._longest_wait))

    async def _list(self) -> str:
        vanished, version = self._on_the_bus(), ""
        async for page, version in self._cluster.pages(self._kind):  # noqa: B007
            self._pulse.heard()
            vanished.difference_update(seen.ref for seen in page)
            for seen in page:
                await self._publisher.update(seen.ref, seen)
        await self._publisher.bury(vanished)
        return version

    async def _watch(self, version: str) -> None:
        relist_at = anyio.current_time() + RELIST_SECONDS
        while (opened := anyio.current_time()) < relist_at:
            async with self._cluster.watch(self._kind, version) as events:
                self._pulse.heard()
                async for what, seen in events:
                    self._pulse.heard()
                    if what == "DELETED":
                        await self._publisher.update(seen.ref, None, seen.uid)
                    elif what != "BOOKMARK":
                        await self._publisher.update(seen.ref, seen)
                    version = seen.version
            # A proxy that ends every watch at once must not make this spin.
            await anyio.sleep_until(opened + RETRY_SECONDS)

    async def _not_served(self, error: NotServed) -> None:
        if not self._kind.custom:
            self._api.down(error)
            return
        # The other sources go on without this one.
        self._server.up()
        hint = ": run `tokenherd crds | kubectl apply -f -`" if self._kind is MANAGED_TOKEN else ""
        self._api.down(f"{error}{hint}", essential=False)
        await self._publisher.bury(self._on_the_bus())
        self.listed.set()

    def _on_the_bus(self) -> set[Ref]:
        return self._publisher.mirror.present(self._cluster.name, self._kind.name)
