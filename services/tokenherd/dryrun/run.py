"""What the reconciler would do: its own planner and writer, run to the end on a pretence."""

import secrets
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from tokenherd.concurrency import for_each
from tokenherd.dryrun.in_memory_cluster import Pretence
from tokenherd.kube.client import Cluster, NotServed
from tokenherd.kube.clusters.manager import Fleet
from tokenherd.kube.errors import KubeError
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.journal import Memory
from tokenherd.model.kinds import MANAGED, MANAGED_TOKEN, NAMESPACE, SECRET
from tokenherd.model.marks import MARKS
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.context import Inputs
from tokenherd.planning.desired import Source
from tokenherd.planning.objects.grants import faults_in
from tokenherd.planning.observed import (
    EVERY_NAMESPACE,
    CouldInstall,
    Question,
    RoleExists,
    WhoNames,
    WhyUnguarded,
    World,
)
from tokenherd.planning.planner import plan
from tokenherd.reconciler.api_errors import unreachable
from tokenherd.reconciler.lookups.grants import GrantLookups, GrantQuestion
from tokenherd.reconciler.lookups.preflight import dry_run_preflight
from tokenherd.reconciler.writer import Writer
from tokenherd.sources import installation_of, owners_in


class Foreseen(Struct, frozen=True):
    """The net change to one object."""

    action: Literal["adopt", "create", "patch", "replace", "delete"]
    owner: Ref
    ref: Ref
    before: Snapshot | None
    after: Snapshot | None


class Forecast(Struct, frozen=True):
    changes: list[Foreseen]
    problems: list[tuple[Ref, Problem]]
    warnings: list[tuple[Ref, Problem]]  # Grants that would have no effect.
    not_served: list[str]  # Sources whose CRD is absent.


async def forecast(name: str, sources: dict[str, Source], fleet: Fleet) -> Forecast:
    rehearsal = _Rehearsal(name, sources, fleet)
    await rehearsal.load()
    # One owner's write can wake another, as when they share an account.
    while await rehearsal.sweep():
        pass
    return await rehearsal.result()


class _Rehearsal:
    def __init__(self, name: str, sources: dict[str, Source], fleet: Fleet) -> None:
        self._sources, self._fleet = dict(sources), fleet
        self._installation = installation_of(name, sources)
        self._pretence = Pretence()
        self._grants = GrantLookups()
        self._answers: dict[GrantQuestion, object] = {}
        self._not_served: list[str] = []
        self._obstacles: dict[str, Problem] = {}
        self._memories: defaultdict[Ref, Memory] = defaultdict(Memory)
        self._problems: dict[Ref, tuple[Problem, ...]] = {}
        self._writers: dict[Ref, Ref] = {}
        self._naming: defaultdict[Ref, set[Ref]] = defaultdict(set)

    async def load(self) -> None:
        home = self._fleet.home
        for source in list(self._sources.values()):
            try:
                await self._pretence.load(home, source.kind)
            except NotServed:
                self._not_served.append(self._sources.pop(source.kind.name).name)
        await self._load(home)
        if MANAGED_TOKEN.name in self._sources:
            await for_each(self._fleet.remotes.values(), self._load_remote)
        for seen in filter(None, self._pretence.objects.values()):
            if seen.ref.kind in self._sources:
                for account in self._sources[seen.ref.kind].accounts(seen):
                    self._naming[account].add(seen.ref)

    async def sweep(self) -> bool:
        """One pass over every owner. Returns whether anything was written."""
        holdings: defaultdict[Ref, set[Ref]] = defaultdict(set)
        for seen in filter(None, self._pretence.objects.values()):
            for owner in owners_in(seen, self._installation, self._sources):
                holdings[owner] |= {seen.ref} - {owner}
        owners = sorted(owner for owner in holdings if owner.kind in self._sources)
        return any([await self._pass(owner, holdings[owner]) for owner in owners])

    async def result(self) -> Forecast:
        changes = []
        for ref, before in self._pretence.originals.items():
            after = self._pretence.objects[ref]
            if before or after:
                changes.append(
                    Foreseen(
                        _action(before, after, self._writers[ref]), self._writers[ref], ref, before, after
                    )
                )
        problems = [(owner, problem) for owner, found in self._problems.items() for problem in found]
        warnings = [(owner, fault) for owner in self._memories for fault in await self._grant_faults(owner)]
        return Forecast(
            sorted(changes, key=lambda change: change.owner), problems, warnings, self._not_served
        )

    async def _grant_faults(self, owner: Ref) -> list[Problem]:
        world = World(self._installation, self._endpoint_of)
        held = list(filter(None, map(self._pretence.objects.get, sorted(self._memories[owner].objects))))
        while True:
            faults = faults_in(world, held)
            if not world.incomplete:
                return faults
            await self._complete(world)

    async def _load(self, cluster: Cluster) -> None:
        for kind in (NAMESPACE, *MANAGED):
            # Only ManagedTokens have Secrets, so no other source needs the right to read those.
            if kind is not SECRET or MANAGED_TOKEN.name in self._sources:
                await self._pretence.load(cluster, kind)

    async def _load_remote(self, cluster: Cluster) -> None:
        try:
            await self._load(cluster)
        except KubeError as error:
            self._obstacles[cluster.name] = unreachable(cluster.name, error)

    async def _pass(self, owner: Ref, marked: set[Ref]) -> bool:
        world, wrote = World(self._installation, self._endpoint_of), False
        world.marked |= marked
        # It names the next anchor, so it must hold while the planner asks about that.
        plan_id = secrets.token_hex(8)
        while True:
            await self._complete(world)
            now = time.time()
            # With no grace for a restore, the removal of an orphan shows at once.
            planned = plan(
                self._sources[owner.kind], Inputs(owner, world, self._memories[owner], now, now, plan_id, 0)
            )
            if world.incomplete:
                continue
            self._memories[owner], self._problems[owner] = planned.memory, planned.problems
            if not planned.steps:
                return wrote
            writer, wrote = Writer(lambda _: nullcontext(self._pretence), world, plan_id, _no_claim), True
            for step in planned.steps:
                await writer.apply(step)
            for ref in (owner, *world.written):
                self._writers.setdefault(ref, owner)
            plan_id = secrets.token_hex(8)

    async def _complete(self, world: World) -> None:
        for ref in world.to_view | world.to_confirm | world.doubted:
            cluster = self._fleet.get(ref.cluster)
            if cluster is None or ref.cluster in self._obstacles:
                unknown = Problem(Reason.CLUSTER_UNKNOWN, ref.cluster, self._fleet.why_unknown(ref.cluster))
                world.obstruct(ref.cluster, self._obstacles.get(ref.cluster, unknown))
                continue
            world.saw_live(ref, await self._pretence.read(cluster, ref))
            if ref == EVERY_NAMESPACE:
                for other, seen in self._pretence.objects.items():
                    if other.kind == NAMESPACE.name:
                        world.saw_live(other, seen)
        for question in list(world.to_ask):
            world.answered(question, await self._answer(question))

    async def _answer(self, question: Question[Any]) -> object:
        if isinstance(question, WhoNames):
            return frozenset(self._naming[question.account])
        if isinstance(question, WhyUnguarded):
            return ""  # A plan is made before installing, and shows what happens after.
        if isinstance(question, RoleExists) and question.role in self._pretence.objects:
            return self._pretence.objects[question.role] is not None
        if isinstance(question, GrantQuestion) and (there := self._fleet.get(question.cluster)):
            if question not in self._answers:
                self._answers[question] = await self._grants.answer(question, there)
            return self._answers[question]
        if isinstance(question, CouldInstall) and (there := self._fleet.get(question.account.cluster)):
            return await dry_run_preflight(
                question, self._fleet.home, there, partial(self._pretence.amend_rbac, there.name)
            )
        return None

    def _endpoint_of(self, name: str) -> Endpoint:
        cluster = self._fleet.get(name)
        return cluster.transport.endpoint() if cluster else Endpoint("")


async def _no_claim() -> None:
    pass


def _action(
    before: Snapshot | None, after: Snapshot | None, owner: Ref
) -> Literal["adopt", "create", "patch", "replace", "delete"]:
    if before is None or after is None:
        return "delete" if before else "create"
    if before.uid != after.uid:
        return "replace"
    return "adopt" if MARKS in after.annotations and MARKS not in before.annotations else "patch"
