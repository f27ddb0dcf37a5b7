"""One reconcile's way to the API servers."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tokenherd.bus.work_queue import Queue
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import Unreachable
from tokenherd.model.bus import digest
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import cluster_state
from tokenherd.model.objects import Endpoint
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.reconciler.api_errors import ClusterUnavailable
from tokenherd.reconciler.cluster_health import ClusterHealth
from tokenherd.reconciler.concurrency_limits import AdaptiveConcurrency

# When a request counts as stalled, and how many may be. The local server is also busy with our own requests.
STALL_SECONDS, MOST_STALLED = 0.25, 4
LOCAL_STALL_SECONDS, MOST_STALLED_LOCALLY = 1, 64
# How long one reconcile waits for priority work, in all. It may hold a lease, which a revocation needs.
LONGEST_YIELD = 0.5


class AtConcurrencyLimit(Exception):
    """Enough reconciles are waiting for that cluster already."""


class ClusterClients:
    """It keeps to the connections that it began with, and notes which clusters the owner depends on."""

    def __init__(
        self,
        health: ClusterHealth,
        limits: AdaptiveConcurrency,
        release_slot: Callable[[], None],
        queue: Queue,
    ) -> None:
        self._health, self._limits, self._queue = health, limits, queue
        self.release_slot = release_slot
        self.states: dict[Ref, int] = {}  # The digest's term for each of those clusters.
        self._clusters: dict[str, Cluster | None] = {}
        self._in_use: set[str] = set()
        self._left_to_yield = LONGEST_YIELD if queue is Queue.NORMAL else 0

    def endpoint_of(self, name: str) -> Endpoint:
        self._depend_on(name)
        cluster = self._cluster(name)
        return cluster.transport.endpoint() if cluster else Endpoint("")

    def get(self, name: str) -> Cluster:
        """Raises ClusterUnavailable for one that is unknown or down."""
        if name != LOCAL:
            self._depend_on(name)
        cluster = self._cluster(name)
        if cluster is None:
            why = self._health.clusters.why_unknown(name)
            raise ClusterUnavailable(name, Problem(Reason.CLUSTER_UNKNOWN, name, why))
        if problem := self._health.down.get(name):
            raise ClusterUnavailable(name, problem)
        return cluster

    async def wait_for_turn(self) -> None:
        self._left_to_yield = await self._limits.yield_to_priority_work(self._left_to_yield)

    @contextmanager
    def at(self, name: str) -> Iterator[Cluster]:
        """For one request. If that stalls, the reconcile releases its worker slot, and goes on waiting."""
        cluster, limits, is_local, stalled = self.get(name), self._limits, name == LOCAL, False
        is_full = limits.stalled[name] >= (MOST_STALLED_LOCALLY if is_local else MOST_STALLED)
        if is_full and not is_local and name not in self._in_use:
            raise AtConcurrencyLimit
        self._in_use.add(name)

        def stall() -> None:
            nonlocal stalled
            # If the local server is slow for everyone, or has asked for less, more reconciles make it worse.
            if not (is_local and (is_full or (limits.share < 1 and self._queue is not Queue.PRIORITY))):
                stalled = True
                limits.stalled[name] += 1
                self._health.probe_now(name)
                self.release_slot()

        timer = asyncio.get_running_loop().call_later(
            LOCAL_STALL_SECONDS if is_local else STALL_SECONDS, stall
        )
        try:
            yield cluster
        except Unreachable:
            self._health.probe_now(name)
            raise
        finally:
            timer.cancel()
            limits.stalled[name] -= stalled

    def _depend_on(self, name: str) -> None:
        if (state := cluster_state(name)) not in self.states:
            self.states[state] = digest.term(state, self._health.version(name))

    def _cluster(self, name: str) -> Cluster | None:
        return self._clusters.setdefault(name, self._health.clusters.get(name))
