"""Whether each other cluster answers, so that one that does not costs no other owner any time."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

import anyio

from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import KubeError, Unreachable
from tokenherd.model import digest
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import cluster_state
from tokenherd.model.objects import Endpoint
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint
from tokenherd.planning.observed import CouldInstall, PreflightResult
from tokenherd.reconciler.api_errors import ClusterUnavailable, unreachable
from tokenherd.reconciler.concurrency_limits import AdaptiveConcurrency
from tokenherd.reconciler.lookups.preflight import Preflights
from tokenherd.runtime import Runtime

PROBE_SECONDS = 5
RETRY_SECONDS = 1
STALL_SECONDS = 0.25
LOCAL_STALL_SECONDS = 1  # A request may wait for a good part of that behind our own.
MOST_STALLED = 4
MOST_STALLED_LOCALLY = 64  # As behind a webhook that hangs.


class AtConcurrencyLimit(Exception):
    """Enough passes are waiting for that cluster already."""


class ClusterHealth:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.clusters = runtime.clusters
        self.down: dict[str, Problem] = {}
        self.stalled: Counter[str] = Counter()
        self._probe_now: dict[str, anyio.Event] = {}
        self.concurrency = AdaptiveConcurrency()
        self.preflights = Preflights()
        runtime.home.transport.on_throttled = self.concurrency.slow_down

    def version(self, name: str) -> str:
        """Of all that an owner can learn of the cluster from us. Empty if nobody has registered it."""
        if cluster := self.clusters.get(name):
            return fingerprint(versioned_json.dump(cluster.transport.endpoint()), str(name in self.down))
        return fingerprint(fault) if (fault := self.clusters.faults.get(name)) else ""

    def suspect(self, name: str) -> None:
        if name in self._probe_now:
            self._probe_now[name].set()

    async def probe(self, cluster: Cluster) -> NoReturn:
        """Only this declares a cluster down, and only at the second failure. One slow write must not."""
        name, failures = cluster.name, 0
        server = self._runtime.health.dependency("reconciler", f"the cluster {name}", essential=False)
        while True:
            self._probe_now[name] = anyio.Event()
            try:
                await cluster.ping()
            except KubeError as error:
                failures += 1
                if failures > 1:
                    self.down[name] = unreachable(name, error)
                    server.down(error)
                await anyio.sleep(RETRY_SECONDS)
            else:
                failures = 0
                self.down.pop(name, None)
                server.up()
                await anyio.sleep(RETRY_SECONDS)
                with anyio.move_on_after(random.uniform(0.5, 1) * PROBE_SECONDS):
                    await self._probe_now[name].wait()


class ClusterClients:
    """One pass's way to the clusters. It keeps to the connections that it began with."""

    def __init__(
        self, cluster_health: ClusterHealth, release_slot: Callable[[], None], *, priority: bool
    ) -> None:
        self._cluster_health, self._release_slot, self.priority = cluster_health, release_slot, priority
        self._clusters: dict[str, Cluster | None] = {}
        self._admitted: set[str] = set()
        self.states: dict[Ref, int] = {}  # The digest's term for each cluster that the owner depends on.

    def endpoint_of(self, name: str) -> Endpoint:
        self._depend_on(name)
        cluster = self._cluster(name)
        return cluster.transport.endpoint() if cluster else Endpoint("")

    def check(self, name: str) -> Cluster:
        if name != LOCAL:
            self._depend_on(name)
        cluster = self._cluster(name)
        if cluster is None:
            raise ClusterUnavailable(
                name, Problem(Reason.CLUSTER_UNKNOWN, name, self._cluster_health.clusters.why_unknown(name))
            )
        if problem := self._cluster_health.down.get(name):
            raise ClusterUnavailable(name, problem)
        return cluster

    def at(self, name: str) -> AbstractContextManager[Cluster]:
        """For one request. If that stalls, the pass gives up its place among the workers, and waits on."""
        cluster = self.check(name)
        crowded = self._cluster_health.stalled.get(name, 0) >= (
            MOST_STALLED_LOCALLY if name == LOCAL else MOST_STALLED
        )
        if crowded and name == LOCAL:
            # The server itself is slow, and more passes at once would only make that worse.
            return nullcontext(cluster)
        if crowded and name not in self._admitted:
            raise AtConcurrencyLimit
        self._admitted.add(name)
        return _Request(self._cluster_health, cluster, self._release_slot, priority=self.priority)

    async def preflight(self, lookup: CouldInstall) -> PreflightResult:
        """It waits for a shared read and for its turn, so it first releases the worker slot."""
        home, there = self.check(LOCAL), self.check(lookup.account.cluster)
        self._release_slot()
        if answer := await self._cluster_health.preflights.run(lookup, home, there):
            return answer
        raise AtConcurrencyLimit

    def _depend_on(self, name: str) -> None:
        if (state := cluster_state(name)) not in self.states:
            self.states[state] = digest.term(state, self._cluster_health.version(name))

    def _cluster(self, name: str) -> Cluster | None:
        return self._clusters.setdefault(name, self._cluster_health.clusters.get(name))


class _Request(AbstractContextManager[Cluster]):
    def __init__(
        self,
        cluster_health: ClusterHealth,
        cluster: Cluster,
        release_slot: Callable[[], None],
        *,
        priority: bool,
    ) -> None:
        self._cluster_health, self._cluster, self._release_slot, self._priority = (
            cluster_health,
            cluster,
            release_slot,
            priority,
        )
        self._stalled = False

    def __enter__(self) -> Cluster:
        patience = LOCAL_STALL_SECONDS if self._cluster.name == LOCAL else STALL_SECONDS
        self._timer = asyncio.get_running_loop().call_later(patience, self._stall)
        return self._cluster

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._timer.cancel()
        if self._stalled:
            self._cluster_health.stalled[self._cluster.name] -= 1
        if isinstance(error, Unreachable):
            self._cluster_health.suspect(self._cluster.name)

    def _stall(self) -> None:
        cluster_health, name = self._cluster_health, self._cluster.name
        if name == LOCAL and cluster_health.concurrency.share < 1 and not self._priority:
            return  # It has asked for fewer requests, and another pass would make more.
        self._stalled = True
        cluster_health.stalled[name] += 1
        cluster_health.suspect(name)
        self._release_slot()
