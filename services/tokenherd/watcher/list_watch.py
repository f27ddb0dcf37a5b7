"""Following one kind on one cluster: list once, then watch, each time from the last version seen."""

from collections.abc import Callable
from typing import NoReturn, Protocol

import anyio

from tokenherd.kube.client import Cluster, NotServed, WatchExpired
from tokenherd.kube.errors import KubeError, Unreachable
from tokenherd.kube.tokens.reviews import signing_keys
from tokenherd.model.kinds import CLUSTER_ROLE, MANAGED_TOKEN, MANAGED_TOKEN_SET, Kind
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.telemetry.health import Dependency, Health
from tokenherd.telemetry.heartbeat import WatchHeartbeat

SHORTEST_WAIT, LONGEST_WAIT = 1, 5  # From one attempt to the next.
# A server that stays away may come back from an etcd snapshot. A watch would then miss that, and say nothing.
FAILURES_BEFORE_RELIST = 3
KEYS_SECONDS = 60
UNWATCHABLE_SECONDS = 300


class Handler(Protocol):
    def seen(self, snapshot: Snapshot, /) -> None: ...
    def deleted(self, ref: Ref, uid: str = "", /) -> None: ...
    def known(self, cluster: str, kind: str, /) -> set[Ref]: ...
    async def wait_for_room(self) -> None: ...


def server_of(cluster: Cluster, health: Health, service: str = "watcher") -> Dependency:
    is_local = cluster.name == LOCAL
    name = "the API server" if is_local else f"the cluster {cluster.name}"
    return health.dependency(service, name, essential=is_local)


class ListWatch:
    def __init__(
        self,
        cluster: Cluster,
        kind: Kind,
        handler: Handler,
        health: Health,
        on_list: Callable[[], None] = lambda: None,
        service: str = "watcher",
    ) -> None:
        self._cluster, self._kind, self._handler, self._on_list = cluster, kind, handler, on_list
        self._server = server_of(cluster, health, service)
        self._api = self._server  # One line for a cluster that refuses us is enough.
        if cluster.name == LOCAL:
            # Few owners need these, and an earlier release's rights lack them.
            essential = kind not in (CLUSTER_ROLE, MANAGED_TOKEN_SET) or service != "watcher"
            self._api = health.dependency(service, f"the list of {kind.plural}", essential=essential)
        self._heartbeat = WatchHeartbeat(cluster.name, kind.name)
        self._version = ""  # Empty: list first.
        self._failures = 0
        self._attempt = anyio.CancelScope()
        self.listed, self.next_list = anyio.Event(), anyio.Event()
        self.answered = anyio.Event()  # It was listed, or the list was refused.

    @property
    def is_current(self) -> bool:
        """Whether it has been listed, and its watch has not failed since."""
        return bool(self._version) and not self._failures

    @property
    def version(self) -> int:
        """The last resourceVersion seen, or 0 while a list is due."""
        return int(self._version) if self._version.isdecimal() else 0

    @property
    def is_failing(self) -> bool:
        return self._failures > 0

    def relist(self) -> None:
        self._version = ""
        self._attempt.cancel()

    def close(self) -> None:
        """What it waited for is no reason to be unready, if another watcher gets its cluster."""
        self._server.trouble = self._api.trouble = None

    async def run(self) -> NoReturn:
        with self._heartbeat:
            while True:
                self._heartbeat.beat()
                began = anyio.current_time()
                with anyio.CancelScope() as self._attempt:
                    await self._try()
                if self._failures >= FAILURES_BEFORE_RELIST:
                    self._version = ""
                await anyio.sleep_until(began + min(max(self._failures, SHORTEST_WAIT), LONGEST_WAIT))

    async def _try(self) -> None:
        try:
            self._version = self._version or await self._list()
            return await self._watch()
        except WatchExpired:
            self._version = ""
        except Unreachable as error:
            # A proxy may reset any idle connection. Only failing to make another is news.
            if self._failures or not self._version:
                self._server.down(error)
                if self._kind.custom:  # Its conversion webhook may be what hangs.
                    self._api.down(error)
        except KubeError as error:
            if self._lacks_optional_right(error):
                self._version = ""
                return await self._wait_for_right()
            self._refused(error)
        self._failures += 1

    async def _list(self) -> str:
        vanished, version = self._handler.known(self._cluster.name, self._kind.name), ""
        async for page, version in self._cluster.pages(self._kind):  # noqa: B007
            self._heartbeat.heard()
            for seen in page:
                vanished.discard(seen.ref)
                self._handler.seen(seen)
            await self._handler.wait_for_room()
        for ref in vanished:
            self._handler.deleted(ref)
        if self.answered.is_set() or self._cluster.name != LOCAL:  # The first resync waits for the others.
            self._on_list()
        for event in (self.listed, self.answered, self.next_list):
            event.set()
        self.next_list = anyio.Event()
        return version

    async def _watch(self) -> None:
        async with self._cluster.watch(self._kind, self._version) as events:
            self._failures = 0
            self._server.up()
            self._api.up()
            self._heartbeat.heard()
            async for what, seen in events:
                self._heartbeat.heard()
                if what == "DELETED":
                    self._handler.deleted(seen.ref, seen.uid)
                elif what != "BOOKMARK":
                    self._handler.seen(seen)
                self._version = self._version and seen.version

    def _lacks_optional_right(self, error: KubeError) -> bool:
        """A cluster that gave an earlier release its rights lets ClusterRoles be listed, but not watched."""
        return error.is_forbidden and self._kind is CLUSTER_ROLE and self._cluster.name != LOCAL

    async def _wait_for_right(self) -> None:
        for _ in range(UNWATCHABLE_SECONDS // LONGEST_WAIT):
            self._heartbeat.heard()
            await anyio.sleep(LONGEST_WAIT)

    def _refused(self, error: KubeError) -> None:
        self.answered.set()
        if self._api is not self._server:
            self._server.up()
        if not (isinstance(error, NotServed) and self._kind.custom):
            return self._api.down(error)
        hint = (
            ": run `tokenherd crds | kubectl apply -f -`" if self._kind.group == MANAGED_TOKEN.group else ""
        )
        self._api.down(f"{error}{hint}", essential=False)
        self._failures = 0  # Someone may be installing the CRD just now, and asking costs the server nothing.
        for ref in self._handler.known(self._cluster.name, self._kind.name):
            self._handler.deleted(ref)
        return self.listed.set()


async def follow_signing_keys(cluster: Cluster, handler: Handler, any_kind: ListWatch) -> NoReturn:
    """When a key is retired, its tokens die while all else looks fine.

    They are also read after each list, since new keys take a restart of the API server.
    """
    await any_kind.listed.wait()
    while True:
        listed_again = any_kind.next_list
        if published := await signing_keys(cluster):
            handler.seen(published)
        with anyio.move_on_after(KEYS_SECONDS if published else LONGEST_WAIT * 2):
            await listed_again.wait()
