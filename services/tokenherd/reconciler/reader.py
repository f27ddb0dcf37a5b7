"""Reading what the planner has asked for: from the cache, then from the API server, then lookups."""

from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Any

from nats.aio.msg import Msg

from tokenherd.bus import cache
from tokenherd.bus.connection import AT_ONCE, Bus
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import CHANGES
from tokenherd.concurrency import for_each
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import KubeError
from tokenherd.kube.tokens.reviews import signing_keys
from tokenherd.model.bus.journal import JournalState
from tokenherd.model.kinds import SIGNING_KEYS, can_exist
from tokenherd.model.objects import Change
from tokenherd.model.refs import Ref
from tokenherd.planning.lookups import Lookup
from tokenherd.planning.observed import ObservedState, is_list
from tokenherd.reconciler.api_errors import ClusterUnavailable, unavailable_problem
from tokenherd.reconciler.clients import ClusterClients
from tokenherd.reconciler.lookups.answer import Lookups


class Reader:
    def __init__(
        self,
        bus: Bus,
        clients: ClusterClients,
        lookups: Lookups,
        observed: ObservedState,
        owner: Ref,
        last: JournalState,
        renew: Callable[[], Awaitable[None]],
    ) -> None:
        self._bus, self._clients, self._lookups, self._renew = bus, clients, lookups, renew
        self._observed, self._owner, self._dependencies = observed, owner, last.dependencies

    async def complete(self) -> None:
        observed = self._observed
        if observed.to_read_cached:
            # The planner took what it lacked for missing. With the cached objects, it may ask for less.
            observed.to_read_live.clear()
            observed.to_look_up.clear()
            await self._read_cached()
        if to_read := observed.to_read_live | observed.invalidated:
            observed.to_look_up.intersection_update(observed.assumed)
            await self.all_live(to_read)
        if observed.to_look_up:
            await for_each(observed.to_look_up, self._answer)

    async def all_live(self, refs: Iterable[Ref]) -> None:
        await for_each(refs, self._live, at_once=8)

    async def _live(self, ref: Ref) -> None:
        seen = None
        try:
            if can_exist(ref):
                with self._clients.at(ref.cluster) as cluster:
                    seen = await (
                        signing_keys(cluster) if ref.kind == SIGNING_KEYS.name else cluster.get(ref)
                    )
                self._note_clock(cluster)
        except KubeError as error:
            problem = unavailable_problem(error, ref.cluster)
            if problem is None or ref == self._owner:
                raise
            self._observed.mark_unavailable(ref.cluster, problem)
        else:
            self._observed.saw_live(ref, seen)
        await self._renew()

    def _note_clock(self, cluster: Cluster) -> None:
        if (offset := cluster.transport.clock.offset) is not None:
            self._observed.clock_offsets[cluster.name] = offset

    async def _read_cached(self) -> None:
        observed = self._observed
        for cluster in {ref.cluster for ref in observed.to_read_cached}:
            try:
                self._note_clock(self._clients.get(cluster))
            except ClusterUnavailable as error:
                observed.mark_unavailable(cluster, error.problem)
        for listed in list(filter(is_list, observed.to_read_cached)):
            await scan(self._bus, CHANGES, cache.list_subject(listed), self._cached_member)
            observed.saw_cached(listed, None)
        for impossible in [ref for ref in observed.to_read_cached if not can_exist(ref)]:
            observed.saw_live(impossible, None)
        while refs := list(islice(observed.to_read_cached, AT_ONCE)):
            for ref, change in zip(refs, await cache.read_objects(self._bus, refs), strict=True):
                self._saw(ref, change)

    async def _cached_member(self, message: Msg) -> None:
        if change := cache.change_in(message.subject, message.data):
            self._saw(change.ref, change)

    def _saw(self, ref: Ref, change: Change | None) -> None:
        # Other people's Roles and bindings are not in the cache.
        is_uncached = ref in self._dependencies and not (change and change.snapshot)
        if is_uncached or (change and change.oversized):
            self._observed.invalidate([ref])
        else:
            self._observed.saw_cached(ref, change.snapshot if change else None)
        if change and change.deleted_uid:
            self._observed.deleted_uids.add(change.deleted_uid)

    async def _answer(self, lookup: Lookup[Any]) -> None:
        self._observed.answered(lookup, await self._lookups.answer(lookup, self._clients, self._observed))
        await self._renew()
