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
    IsRefused,
    LimitUsed,
    Question,
    WhoNames,
    WhyUnguarded,
    World,
)
from tokenherd.reconciler.api_errors import Obstructed, obstacle_from
from tokenherd.reconciler.cluster_health import Visit
from tokenherd.reconciler.lookups.account_users import Census
from tokenherd.reconciler.lookups.admission import GuardCheck
from tokenherd.reconciler.lookups.event_limit import EventLimit
from tokenherd.reconciler.lookups.grants import GrantLookups, GrantQuestion
from tokenherd.runtime import Runtime


class Lookups:
    """The reads that all of a process's reconciles share."""

    def __init__(self, runtime: Runtime, bus: Bus) -> None:
        self.guard = GuardCheck(runtime)
        self.census = Census(runtime, self.guard)
        self.grants = GrantLookups()
        self.event_limit = EventLimit(bus, runtime.settings.namespace_event_limit)


class Reader:
    def __init__(
        self, bus: Bus, visit: Visit, lookups: Lookups, world: World, owner: Ref, dependencies: frozenset[Ref]
    ) -> None:
        self._bus, self._visit, self._lookups = bus, visit, lookups
        self._world, self._owner, self._dependencies = world, owner, dependencies

    async def complete(self) -> None:
        world = self._world
        if world.to_view:
            # The planner took what it lacked for missing. Once it has the view, it may ask for less.
            world.to_confirm.clear()
            world.to_ask.clear()
            await self._view()
        if to_read := world.to_confirm | world.doubted:
            world.to_ask.clear()
            await for_each(to_read, self.live, at_once=8)
        if world.to_ask:
            await for_each(world.to_ask, self._answer)

    async def live(self, ref: Ref) -> Snapshot | None:
        """None too if the object's cluster turns out to be an obstacle."""
        seen = None
        try:
            if can_exist(ref):
                with self._visit.at(ref.cluster) as cluster:
                    seen = await (
                        signing_keys(cluster) if ref.kind == SIGNING_KEYS.name else cluster.get(ref)
                    )
                self._note_clock(cluster)
        except KubeError as error:
            obstacle = obstacle_from(error, ref.cluster)
            if obstacle is None or ref == self._owner:
                raise
            self._world.obstruct(ref.cluster, obstacle)
        else:
            self._world.saw_live(ref, seen)
        return seen

    def _note_clock(self, cluster: Cluster) -> None:
        if (offset := cluster.transport.clock.offset) is not None:
            self._world.clock_offsets[cluster.name] = offset

    async def _view(self) -> None:
        world = self._world
        for cluster in {ref.cluster for ref in world.to_view}:
            try:
                self._note_clock(self._visit.check(cluster))
            except Obstructed as error:
                world.obstruct(cluster, error.problem)
        if EVERY_NAMESPACE in world.to_view:
            await scan(self._bus, CHANGES, cache.NAMESPACES, self._view_namespace)
            world.saw_in_view(EVERY_NAMESPACE, None)
        for impossible in [ref for ref in world.to_view if not can_exist(ref)]:
            world.saw_live(impossible, None)
        while refs := list(islice(world.to_view, AT_ONCE)):
            for ref, change in zip(refs, await cache.read_objects(self._bus, refs), strict=True):
                self._saw(ref, change)

    async def _view_namespace(self, message: Msg) -> None:
        if change := cache.change_in(message.subject, message.data):
            self._saw(change.ref, change)

    def _saw(self, ref: Ref, change: Change | None) -> None:
        # Other people's Roles and bindings are not in the cache.
        is_uncached = ref in self._dependencies and not (change and change.snapshot)
        if is_uncached or (change and change.oversized):
            self._world.doubt([ref])
        else:
            self._world.saw_in_view(ref, change.snapshot if change else None)
        if change and change.deleted_uid:
            self._world.deleted_uids.add(change.deleted_uid)

    async def _answer(self, question: Question[Any]) -> None:
        if isinstance(question, WhoNames):
            return self._world.answered(question, await self._lookups.census.owners_naming(question.account))
        if isinstance(question, WhyUnguarded):
            why, state = await self._lookups.guard.why_unguarded(question.kind), guard_state(question.kind)
            if why:
                self._world.states[state] = digest.term(state, why)
            return self._world.answered(question, why)
        if isinstance(question, LimitUsed):
            return self._world.answered(question, await self._lookups.event_limit.used(question.namespace))
        assert isinstance(question, IsRefused | AddressRefusesTokens | CouldInstall | GrantQuestion)
        name = question.account.cluster if isinstance(question, CouldInstall) else question.cluster
        home = self._visit.check(LOCAL)
        try:
            if isinstance(question, CouldInstall):
                return self._world.answered(question, await self._visit.preflight(question))
            with self._visit.at(name) as there:
                if isinstance(question, GrantQuestion):
                    answer = await self._lookups.grants.answer(question, there, self._world)
                    return self._world.answered(question, answer)
                read_token = partial(home.token_in, Snapshot(question.secret, "", question.version))
                if isinstance(question, AddressRefusesTokens):
                    refused = await address_refuses_tokens(there, read_token, question.audiences)
                    return self._world.answered(question, refused)
                token = await read_token()
                if token is None:
                    self._world.doubt([question.secret])
                return self._world.answered(
                    question, bool(token) and await refuses(there, token or "", question.audiences)
                )
        except KubeError as error:
            if (obstacle := obstacle_from(error, name)) is None:
                raise
            self._world.obstruct(name, obstacle)
            return self._world.answered(question, None)
