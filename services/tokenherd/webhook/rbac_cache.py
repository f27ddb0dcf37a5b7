"""The cluster's roles and bindings, kept current by watches, as the API server keeps its own copy."""

from collections import defaultdict
from collections.abc import Iterable

import anyio
import msgspec

from tokenherd.kube.client import Cluster
from tokenherd.model.kinds import KINDS
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.preflight.rbac.objects import RBAC_KINDS, Rbac, Role, RoleKey
from tokenherd.telemetry.health import Health
from tokenherd.watcher.list_watch import ListWatch

_POLL_SECONDS = 0.05


class RbacCache:
    def __init__(self, cluster: Cluster, health: Health) -> None:
        self._by_namespace = defaultdict[str, Rbac](Rbac)
        self._known: dict[str, set[Ref]] = {kind: set() for kind in RBAC_KINDS}
        self._watches = [
            ListWatch(cluster, KINDS[kind], self, health, service="webhook") for kind in RBAC_KINDS
        ]

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for watch in self._watches:
                tasks.start_soon(watch.run)

    async def wait_until_current(self) -> None:
        while not all(watch.is_current for watch in self._watches):
            await anyio.sleep(_POLL_SECONDS)

    async def copy_of(self, namespaces: Iterable[str]) -> Rbac:
        """With what is cluster-wide. It waits while a watch is down, since rights may have been taken."""
        await self.wait_until_current()
        copy = Rbac()
        for part in filter(None, map(self._by_namespace.get, {"", *namespaces})):
            copy.roles |= part.roles
            copy.bindings |= part.bindings
        return copy

    def seen(self, snapshot: Snapshot) -> None:
        ref = snapshot.ref
        body = msgspec.convert({"metadata": {"name": ref.name}, **snapshot.fields}, RBAC_KINDS[ref.kind])
        self._by_namespace[ref.namespace].add(ref.namespace, body)
        self._known[ref.kind].add(ref)

    def deleted(self, ref: Ref, uid: str = "") -> None:
        part = self._by_namespace[ref.namespace]
        objects = part.roles if RBAC_KINDS[ref.kind] is Role else part.bindings
        objects.pop(RoleKey(ref.namespace, ref.name), None)
        self._known[ref.kind].discard(ref)
        if not (part.roles or part.bindings):
            del self._by_namespace[ref.namespace]

    def known(self, cluster: str, kind: str) -> set[Ref]:
        return set(self._known[kind])

    async def wait_for_room(self) -> None:
        """Nothing is queued here."""
