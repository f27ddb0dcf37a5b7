"""Lookups of roles and served resources. Reconciles share lists and discovery."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

import anyio

from tokenherd.kube.access.rbac import read_role_names
from tokenherd.kube.client import Cluster
from tokenherd.kube.discovery import read_kinds
from tokenherd.kube.errors import KubeError
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.lookups import RoleExists, RoleNames, ServedKinds
from tokenherd.planning.observed import ObservedState

T = TypeVar("T")
GrantLookup = RoleExists | RoleNames | ServedKinds

CACHE_SECONDS = 10


@dataclass
class _Entry:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    value: Any = None
    expires_at: float = float("inf")


class GrantLookups:
    def __init__(self) -> None:
        self._cache: dict[Hashable, _Entry] = {}

    async def answer(
        self, lookup: GrantLookup, cluster: Cluster, observed: ObservedState | None = None
    ) -> object:
        match lookup:
            case ServedKinds():
                return await self._cached(lookup, partial(read_kinds, cluster.transport))
            case RoleNames():
                names = await self._names(cluster, lookup.namespace)
                return frozenset() if isinstance(names, str) else names
        return await self._exists(cluster, lookup.role, observed)

    async def _exists(self, cluster: Cluster, role: Ref, observed: ObservedState | None) -> bool | str:
        # On other clusters, and under an earlier release's rights, ClusterRoles can only be listed.
        if role.namespace or role.cluster == LOCAL:
            try:
                seen = await cluster.get(role)
                if observed:  # The reconcile then rests on this version of the role.
                    observed.saw_live(role, seen)
                return seen is not None
            except KubeError as error:
                if role.namespace or not error.is_forbidden:
                    return str(error)
        names = await self._names(cluster, "")
        return names if isinstance(names, str) else role.name in names

    async def _names(self, cluster: Cluster, namespace: str) -> frozenset[str] | str:
        read = partial(read_role_names, cluster.transport, namespace)
        return await self._cached(RoleNames(cluster.name, namespace), read)

    async def _cached(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T | str:
        """A failure is kept too, as its text."""
        now = anyio.current_time()
        if key not in self._cache or self._cache[key].expires_at <= now:
            self._cache = {other: entry for other, entry in self._cache.items() if now < entry.expires_at}
        entry = self._cache.setdefault(key, _Entry())
        async with entry.lock:
            if entry.value is None:
                try:
                    entry.value = await read()
                except KubeError as error:
                    entry.value = str(error)
                entry.expires_at = anyio.current_time() + CACHE_SECONDS
        return cast(T | str, entry.value)
