"""Reading what a planner has asked for."""

from functools import partial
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
from tokenherd.kube.token_reviews import address_refuses_tokens, refuses, signing_keys
from tokenherd.model import digest
from tokenherd.model.kinds import SIGNING_KEYS, can_exist, guard_state
from tokenherd.model.objects import Change, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.observed import (
    EVERY_NAMESPACE,
    AddressRefusesTokens,
    CouldInstall,
    GuardFault,
    IsRefused,
    LimitUsed,
    Lookup,
    ObservedState,
    OwnersOfAccount,
)
from tokenherd.reconciler.api_errors import ClusterUnavailable, unavailable_problem
from tokenherd.reconciler.cluster_health import ClusterClients
from tokenherd.reconciler.lookups.account_users import AccountUsers
from tokenherd.reconciler.lookups.admission import AdmissionCheck
from tokenherd.reconciler.lookups.event_limit import EventLimit
from tokenherd.reconciler.lookups.grants import GrantLookup, GrantLookups
from tokenherd.runtime import Runtime


class Lookups:
    """The reads that all of a process's reconciles share."""

    def __init__(self, runtime: Runtime, bus: Bus) -> None:
        self.guard = AdmissionCheck(runtime)
        self.account_users = AccountUsers(runtime, self.guard)
        self.grants = GrantLookups()
        self.event_limit = EventLimit(bus, runtime.settings.namespace_event_limit)


class Reader:
    def __init__(
        self,
        bus: Bus,
        clients: ClusterClients,
        lookups: Lookups,
        observed: ObservedState,
        owner: Ref,
        dependencies: frozenset[Ref],
    ) -> None:
        self._bus, self._clients, self._lookups = bus, clients, lookups
        self._observed, self._owner, self._dependencies = observed, owner, dependencies

    async def complete(self) -> None:
        observed = self._observed
        if observed.to_read_cached:
            # The planner took what it lacked for missing. Once it has the view, it may ask for less.
            observed.to_read_live.clear()
            observed.to_look_up.clear()
            await self._read_cached()
        if to_read := observed.to_read_live | observed.invalidated:
            observed.to_look_up.clear()
            await for_each(to_read, self.live, at_once=8)
        if observed.to_look_up:
            await for_each(observed.to_look_up, self._answer)

    async def live(self, ref: Ref) -> Snapshot | None:
        """None too if the object's cluster turns out to be an obstacle."""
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
        return seen

    def _note_clock(self, cluster: Cluster) -> None:
        if (offset := cluster.transport.clock.offset) is not None:
            self._observed.clock_offsets[cluster.name] = offset

    async def _read_cached(self) -> None:
        observed = self._observed
        for cluster in {ref.cluster for ref in observed.to_read_cached}:
            try:
                self._note_clock(self._clients.check(cluster))
            except ClusterUnavailable as error:
                observed.mark_unavailable(cluster, error.problem)
        if EVERY_NAMESPACE in observed.to_read_cached:
            await scan(self._bus, CHANGES, cache.NAMESPACES, self._cached_namespace)
            observed.saw_cached(EVERY_NAMESPACE, None)
        for impossible in [ref for ref in observed.to_read_cached if not can_exist(ref)]:
            observed.saw_live(impossible, None)
        while refs := list(islice(observed.to_read_cached, AT_ONCE)):
            for ref, change in zip(refs, await cache.read_objects(self._bus, refs), strict=True):
                self._saw(ref, change)

    async def _cached_namespace(self, message: Msg) -> None:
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
        if isinstance(lookup, OwnersOfAccount):
            return self._observed.answered(
                lookup, await self._lookups.account_users.owners_naming(lookup.account)
            )
        if isinstance(lookup, GuardFault):
            why, state = await self._lookups.guard.fault(lookup.kind), guard_state(lookup.kind)
            if why:
                self._observed.states[state] = digest.term(state, why)
            return self._observed.answered(lookup, why)
        if isinstance(lookup, LimitUsed):
            return self._observed.answered(lookup, await self._lookups.event_limit.used(lookup.namespace))
        assert isinstance(lookup, IsRefused | AddressRefusesTokens | CouldInstall | GrantLookup)
        name = lookup.account.cluster if isinstance(lookup, CouldInstall) else lookup.cluster
        home = self._clients.check(LOCAL)
        try:
            if isinstance(lookup, CouldInstall):
                return self._observed.answered(lookup, await self._clients.preflight(lookup))
            with self._clients.at(name) as there:
                if isinstance(lookup, GrantLookup):
                    answer = await self._lookups.grants.answer(lookup, there, self._observed)
                    return self._observed.answered(lookup, answer)
                read_token = partial(home.token_in, Snapshot(lookup.secret, "", lookup.version))
                if isinstance(lookup, AddressRefusesTokens):
                    refused = await address_refuses_tokens(there, read_token, lookup.audiences)
                    return self._observed.answered(lookup, refused)
                token = await read_token()
                if token is None:
                    self._observed.invalidate([lookup.secret])
                return self._observed.answered(
                    lookup, bool(token) and await refuses(there, token or "", lookup.audiences)
                )
        except KubeError as error:
            if (problem := unavailable_problem(error, name)) is None:
                raise
            self._observed.mark_unavailable(name, problem)
            return self._observed.answered(lookup, None)
