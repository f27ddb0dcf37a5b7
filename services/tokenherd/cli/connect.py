"""Connects a command to all of an installation's clusters."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.client import Cluster
from tokenherd.kube.clusters.manager import ClusterManager
from tokenherd.kube.http.transport import Transport
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings
from tokenherd.telemetry.logs import set_up_logs


@asynccontextmanager
async def open_clusters(settings: Settings) -> AsyncIterator[ClusterManager]:
    set_up_logs("warning")
    async with Transport(load_config(settings.kubeconfig, settings.context)) as transport:
        clusters = ClusterManager(Cluster(LOCAL, transport), settings, "tokenherd")
        # A service would wait for an unreachable server. A command fails at once.
        await clusters.local.ping()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(clusters.run)
            await clusters.loaded.wait()
            yield clusters
            tasks.cancel_scope.cancel()
