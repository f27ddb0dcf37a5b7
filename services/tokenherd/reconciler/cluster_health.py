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
from tokenherd.planning.observed import CouldInstall, Judgement
from tokenherd.reconciler.api_errors import Obstructed, unreachable
from tokenherd.reconciler.concurrency_limits import Pace
from tokenherd.reconciler.lookups.preflight import Preflights
from tokenherd.runtime import Runtime

PROBE_SECONDS = 5
RETRY_SECONDS = 1
STALL_SECONDS = 0.25
STALL_SECONDS_AT_HOME = 1  # A request may wait for a good part of that behind our own.
MOST_STALLED = 4
MOST_STALLED_AT_HOME = 64  # As behind a webhook that hangs.


class Crowded(Exception):
    """Enough passes are waiting for that cluster already."""


class Reach:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.fleet = runtime.fleet
        self.down: dict[str, Problem] = {}
        self.stalled: Counter[str] = Counter()
        self._probe_now: dict[str, anyio.Event] = {}
        self.pace = Pace()
        self.preflights = Preflights()
        runtime.home.transport.on_throttled = self.pace.slow_down

    def version(self, name: str) -> str:
        """Of all that an owner can learn of the cluster from us. Empty if nobody has registered it."""
        if cluster := self.fleet.get(name):
            return fingerprint(versioned_json.dump(cluster.transport.endpoint()), str(name in self.down))
        return fingerprint(fault) if (fault := self.fleet.faults.get(name)) else ""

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


class Visit:
    """One pass's way to the clusters. It keeps to the connections that it began with."""

    def __init__(self, reach: Reach, step_aside: Callable[[], None], *, urgent: bool) -> None:
        self._reach, self._step_aside, self.urgent = reach, step_aside, urgent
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
            raise Obstructed(name, Problem(Reason.CLUSTER_UNKNOWN, name, self._reach.fleet.why_unknown(name)))
        if problem := self._reach.down.get(name):
            raise Obstructed(name, problem)
        return cluster

    def at(self, name: str) -> AbstractContextManager[Cluster]:
        """For one request. If that stalls, the pass gives up its place among the workers, and waits on."""
        cluster = self.check(name)
        crowded = self._reach.stalled.get(name, 0) >= (
            MOST_STALLED_AT_HOME if name == LOCAL else MOST_STALLED
        )
        if crowded and name == LOCAL:
            # The server itself is slow, and more passes at once would only make that worse.
            return nullcontext(cluster)
        if crowded and name not in self._admitted:
            raise Crowded
        self._admitted.add(name)
        return _Request(self._reach, cluster, self._step_aside, urgent=self.urgent)

    async def preflight(self, question: CouldInstall) -> Judgement:
        """It waits for a shared read and for its turn, so it first releases the worker slot."""
        home, there = self.check(LOCAL), self.check(question.account.cluster)
        self._step_aside()
        if answer := await self._reach.preflights.run(question, home, there):
            return answer
        raise Crowded

    def _depend_on(self, name: str) -> None:
        if (state := cluster_state(name)) not in self.states:
            self.states[state] = digest.term(state, self._reach.version(name))

    def _cluster(self, name: str) -> Cluster | None:
        return self._clusters.setdefault(name, self._reach.fleet.get(name))


class _Request(AbstractContextManager[Cluster]):
    def __init__(
        self, reach: Reach, cluster: Cluster, step_aside: Callable[[], None], *, urgent: bool
    ) -> None:
        self._reach, self._cluster, self._step_aside, self._urgent = reach, cluster, step_aside, urgent
        self._stalled = False

    def __enter__(self) -> Cluster:
        patience = STALL_SECONDS_AT_HOME if self._cluster.name == LOCAL else STALL_SECONDS
        self._timer = asyncio.get_running_loop().call_later(patience, self._stall)
        return self._cluster

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._timer.cancel()
        if self._stalled:
            self._reach.stalled[self._cluster.name] -= 1
        if isinstance(error, Unreachable):
            self._reach.suspect(self._cluster.name)

    def _stall(self) -> None:
        reach, name = self._reach, self._cluster.name
        if name == LOCAL and reach.pace.share < 1 and not self._urgent:
            return  # It has asked for fewer requests, and another pass would make more.
        self._stalled = True
        reach.stalled[name] += 1
        reach.suspect(name)
        self._step_aside()
