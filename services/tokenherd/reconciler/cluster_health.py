"""Whether each other cluster answers, so that one that does not costs no other owner any time."""

import random
from typing import NoReturn

import anyio

from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import KubeError
from tokenherd.model.api.tenant_limits import TenantLimits
from tokenherd.model.events.reasons import Problem
from tokenherd.model.refs import LOCAL
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint
from tokenherd.reconciler.api_errors import unreachable
from tokenherd.runtime import Runtime

PROBE_SECONDS = 5
RETRY_SECONDS = 1


class ClusterHealth:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.clusters = runtime.clusters
        self.down: dict[str, Problem] = {}
        self._probe_now: dict[str, anyio.Event] = {}

    def version(self, name: str) -> str:
        """It changes with the cluster's address, CA and health. Empty if nobody has registered it."""
        if cluster := self.clusters.get(name):
            addresses = (
                cluster.transport.endpoint(),
                self._runtime.settings.external if name == LOCAL else None,
            )
            # Every token depends on its cluster's state, so each is checked against a new limit at once.
            limits = self._runtime.settings.limits
            parts = (*addresses, limits if limits != TenantLimits() else None)
            return fingerprint(*map(versioned_json.dump, filter(None, parts)), str(name in self.down))
        return fingerprint(fault) if (fault := self.clusters.faults.get(name)) else ""

    def probe_now(self, name: str) -> None:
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
