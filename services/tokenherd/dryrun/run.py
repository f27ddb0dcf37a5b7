"""What the reconciler would do: its own planner and writer, run to the end on an in-memory cluster."""

import secrets
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from tokenherd.concurrency import for_each
from tokenherd.dryrun.in_memory_cluster import InMemoryCluster
from tokenherd.kube.client import Cluster, NotServed
from tokenherd.kube.clusters.manager import ClusterManager
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.model.bus.journal import JournalState
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import MANAGED, MANAGED_TOKEN, MANAGED_TOKEN_SET, NAMESPACE, ONLY_FOR_TOKENS
from tokenherd.model.marks import MARKS
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings
from tokenherd.planning.context import Inputs
from tokenherd.planning.desired import Source
from tokenherd.planning.lookups import (
    CouldInstall,
    GuardFault,
    KeysWithoutToken,
    Lookup,
    OwnersOfAccount,
    RegisteredClusters,
    RoleExists,
)
from tokenherd.planning.objects.grants import faults_in
from tokenherd.planning.observed import ObservedState, is_list
from tokenherd.planning.planner import plan
from tokenherd.reconciler.api_errors import unreachable
from tokenherd.reconciler.lookups.grants import GrantLookup, GrantLookups
from tokenherd.reconciler.lookups.preflight import dry_run_preflight
from tokenherd.reconciler.writer import Writer
from tokenherd.sources import installation_of, owners_in

Action = Literal["adopt", "create", "patch", "replace", "delete"]


class PlannedChange(Struct, frozen=True):
    """The net change to one object."""

    action: Action
    owner: Ref
    ref: Ref
    before: Snapshot | None
    after: Snapshot | None


class DryRun(Struct, frozen=True):
    changes: list[PlannedChange]
    problems: list[tuple[Ref, Problem]]
    warnings: list[tuple[Ref, Problem]]  # Grants that would have no effect.
    not_served: list[str]  # Sources whose CRD is absent.


async def dry_run(settings: Settings, sources: dict[str, Source], clusters: ClusterManager) -> DryRun:
    runner = _DryRunner(settings, sources, clusters)
    await runner.load()
    # One owner's write can affect another, as when they share an account.
    while await runner.reconcile_all():
        pass
    return await runner.result()


class _DryRunner:
    def __init__(self, settings: Settings, sources: dict[str, Source], clusters: ClusterManager) -> None:
        self._sources, self._clusters = dict(sources), clusters
        self._installation = installation_of(settings.name, sources, settings.external)
        self._in_memory = InMemoryCluster()
        self._grants = GrantLookups()
        self._answers: dict[GrantLookup, object] = {}
        self._not_served: list[str] = []
        self._unavailable: dict[str, Problem] = {}
        self._journal: defaultdict[Ref, JournalState] = defaultdict(JournalState)
        self._problems: dict[Ref, tuple[Problem, ...]] = {}
        self._writers: dict[Ref, Ref] = {}
        self._naming: defaultdict[Ref, set[Ref]] = defaultdict(set)

    async def load(self) -> None:
        local = self._clusters.local
        for source in list(self._sources.values()):
            try:
                await self._in_memory.load(local, source.kind)
            except (NotServed, ApiError) as error:
                # Sets are newer than the CRDs and roles that some have, which still serve for the rest.
                is_optional = source.kind is MANAGED_TOKEN_SET
                if isinstance(error, ApiError) and not (is_optional and error.status == 403):
                    raise
                del self._sources[source.kind.name]
                self._not_served += [] if is_optional else [source.name]
        await self._load(local)
        if MANAGED_TOKEN.name in self._sources:
            await for_each(self._clusters.remotes.values(), self._load_remote)
        for seen in filter(None, self._in_memory.objects.values()):
            if seen.ref.kind in self._sources:
                for account in self._sources[seen.ref.kind].accounts(seen):
                    self._naming[account].add(seen.ref)

    async def reconcile_all(self) -> bool:
        """Reconciles every owner once. Returns whether anything was written."""
        marked: defaultdict[Ref, set[Ref]] = defaultdict(set)
        for seen in filter(None, self._in_memory.objects.values()):
            for owner in owners_in(seen, self._installation, self._sources):
                marked[owner] |= {seen.ref} - {owner}
        owners = sorted(owner for owner in marked if owner.kind in self._sources)
        return any([await self._reconcile(owner, marked[owner]) for owner in owners])

    async def result(self) -> DryRun:
        changes = []
        for ref, before in self._in_memory.originals.items():
            after = self._in_memory.objects[ref]
            if before or after:
                changes.append(PlannedChange(_action(before, after), self._writers[ref], ref, before, after))
        problems = [(owner, problem) for owner, found in self._problems.items() for problem in found]
        warnings = [(owner, fault) for owner in self._journal for fault in await self._grant_faults(owner)]
        return DryRun(sorted(changes, key=lambda change: change.owner), problems, warnings, self._not_served)

    async def _grant_faults(self, owner: Ref) -> list[Problem]:
        observed = ObservedState(self._installation, self._endpoint_of)
        held = list(filter(None, map(self._in_memory.objects.get, sorted(self._journal[owner].objects))))
        while True:
            faults = faults_in(observed, held)
            if not observed.incomplete:
                return faults
            await self._complete(observed)

    async def _load(self, cluster: Cluster) -> None:
        for kind in (NAMESPACE, *MANAGED):
            if kind not in ONLY_FOR_TOKENS or MANAGED_TOKEN.name in self._sources:
                await self._in_memory.load(cluster, kind)

    async def _load_remote(self, cluster: Cluster) -> None:
        try:
            await self._load(cluster)
        except KubeError as error:
            self._unavailable[cluster.name] = unreachable(cluster.name, error)

    async def _reconcile(self, owner: Ref, marked: set[Ref]) -> bool:
        observed, wrote = ObservedState(self._installation, self._endpoint_of), False
        observed.marked |= marked
        # It names the next anchor, so it must hold while the planner asks about that.
        plan_id = secrets.token_hex(8)
        while True:
            await self._complete(observed)
            now = time.time()
            # With no grace for a restore, the removal of an orphan shows at once.
            planned = plan(
                self._sources[owner.kind],
                Inputs(owner, observed, self._journal[owner], now, now, plan_id, 0),
            )
            if observed.incomplete:
                continue
            self._journal[owner], self._problems[owner] = planned.state, planned.problems
            if not planned.steps:
                return wrote
            writer, wrote = Writer(lambda _: nullcontext(self._in_memory), observed, plan_id, _no_lease), True
            for step in planned.steps:
                await writer.apply(step)
            for ref in (owner, *observed.written):
                self._writers.setdefault(ref, owner)
            plan_id = secrets.token_hex(8)

    async def _complete(self, observed: ObservedState) -> None:
        for ref in observed.to_read_cached | observed.to_read_live | observed.invalidated:
            cluster = self._clusters.get(ref.cluster)
            if cluster is None or ref.cluster in self._unavailable:
                unknown = Problem(
                    Reason.CLUSTER_UNKNOWN, ref.cluster, self._clusters.why_unknown(ref.cluster)
                )
                observed.mark_unavailable(ref.cluster, self._unavailable.get(ref.cluster, unknown))
                continue
            observed.saw_live(ref, await self._in_memory.read(cluster, ref))
            if is_list(ref):
                for other, seen in self._in_memory.objects.items():
                    if (other.cluster, other.kind) == (ref.cluster, ref.kind):
                        observed.saw_live(other, seen)
        for lookup in list(observed.to_look_up):
            observed.answered(lookup, await self._answer(lookup))

    async def _answer(self, lookup: Lookup[Any]) -> object:
        if isinstance(lookup, OwnersOfAccount):
            return frozenset(self._naming[lookup.account])
        if isinstance(lookup, RegisteredClusters):
            return self._clusters.labels
        if isinstance(lookup, KeysWithoutToken):
            return await self._clusters.local.keys_without_token(
                lookup.secret, lookup.version, dict(lookup.keys)
            )
        if isinstance(lookup, GuardFault):
            return ""  # A plan is made before installing, and shows what happens after.
        if isinstance(lookup, RoleExists) and lookup.role in self._in_memory.objects:
            return self._in_memory.objects[lookup.role] is not None
        if isinstance(lookup, GrantLookup) and (there := self._clusters.get(lookup.cluster)):
            if lookup not in self._answers:
                self._answers[lookup] = await self._grants.answer(lookup, there)
            return self._answers[lookup]
        if isinstance(lookup, CouldInstall) and (there := self._clusters.get(lookup.account.cluster)):
            return await dry_run_preflight(
                lookup, self._clusters.local, there, partial(self._in_memory.amend_rbac, there.name)
            )
        return None

    def _endpoint_of(self, name: str) -> Endpoint:
        cluster = self._clusters.get(name)
        return cluster.transport.endpoint() if cluster else Endpoint("")


async def _no_lease() -> None:
    pass


def _action(before: Snapshot | None, after: Snapshot | None) -> Action:
    if before is None or after is None:
        return "delete" if before else "create"
    if before.uid != after.uid:
        return "replace"
    return "adopt" if MARKS in after.annotations and MARKS not in before.annotations else "patch"
